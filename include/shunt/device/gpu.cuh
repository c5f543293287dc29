/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * All that the other files here know of CUDA: shared words, fences, and groups of threads. They
 * are plain C, so that the proxy and the tests can run the same protocol on a CPU.
 */
#ifndef SHUNT_DEVICE_GPU_CUH
#define SHUNT_DEVICE_GPU_CUH

#include <stdint.h>

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 700
#error "Shunt's device code needs compute capability 7.0 or later"
#endif

#define SHUNT_DEV_INLINE static __device__ __forceinline__

/*
 * Relocatable functions would take over 128 registers, and 1,024 threads have 64 each. They are not
 * static, since nvcc drops the limit from one that it specialises for its callers' arguments.
 */
#if defined(__CUDACC_RDC__) && defined(__local_maxnreg__)
#define SHUNT_DEV_SLOW inline __device__ __noinline__ __local_maxnreg__(56) __attribute__((unused))
#else
#define SHUNT_DEV_SLOW static __device__ __noinline__ __attribute__((unused))
#endif

/* Those who make a call together: a thread, all 32 of a warp, or all of a block. */
enum shunt_scope {
	SHUNT_SCOPE_THREAD,
	SHUNT_SCOPE_WARP,
	SHUNT_SCOPE_BLOCK
};

SHUNT_DEV_INLINE uint64_t shunt_dev_load(const uint64_t *word)
{
	return *(const volatile uint64_t *)word;
}

SHUNT_DEV_INLINE void shunt_dev_store(uint64_t *word, uint64_t value)
{
	*(volatile uint64_t *)word = value;
}

/* A pair is aligned to its 16 bytes, and is read or written at once, in pinned memory too. */
SHUNT_DEV_INLINE void shunt_dev_load_pair(const uint64_t *pair, uint64_t *to)
{
	asm volatile("ld.volatile.v2.u64 {%0, %1}, [%2];"
		     : "=l"(to[0]), "=l"(to[1])
		     : "l"(pair)
		     : "memory");
}

SHUNT_DEV_INLINE void shunt_dev_store_pair(uint64_t *pair, uint64_t first, uint64_t second)
{
	asm volatile("st.volatile.v2.u64 [%0], {%1, %2};" ::"l"(pair), "l"(first), "l"(second)
		     : "memory");
}

#define SHUNT_DEV_ATOMIC(name, function)                                           \
	SHUNT_DEV_INLINE uint64_t shunt_dev_##name(uint64_t *word, uint64_t value) \
	{                                                                          \
		return function((unsigned long long *)word, value);                \
	}

/* These return the old value. Only the last is atomic beyond this GPU. */
SHUNT_DEV_ATOMIC(add, atomicAdd)
SHUNT_DEV_ATOMIC(and, atomicAnd)
SHUNT_DEV_ATOMIC(or, atomicOr)
SHUNT_DEV_ATOMIC(swap, atomicExch)
SHUNT_DEV_ATOMIC(raise, atomicMax)
SHUNT_DEV_ATOMIC(add_anywhere, atomicAdd_system)

SHUNT_DEV_INLINE bool shunt_dev_replace(uint64_t *word, uint64_t old, uint64_t value)
{
	return atomicCAS((unsigned long long *)word, old, value) == old;
}

/* Acquires and releases, among this GPU's threads. */
SHUNT_DEV_INLINE void shunt_dev_fence(void)
{
	asm volatile("fence.acq_rel.gpu;" ::: "memory");
}

/* The same, among all GPUs and CPUs. */
SHUNT_DEV_INLINE void shunt_dev_fence_system(void)
{
	asm volatile("fence.acq_rel.sys;" ::: "memory");
}

SHUNT_DEV_INLINE uint64_t shunt_dev_now_ns(void)
{
	uint64_t now;

	asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
	return now;
}

SHUNT_DEV_INLINE void shunt_dev_relax(void)
{
	__nanosleep(32);
}

/* The place of the lowest bit that is set, or 64. */
SHUNT_DEV_INLINE uint32_t shunt_dev_lowest_bit(uint64_t word)
{
	return __clzll(__brevll(word));
}

SHUNT_DEV_INLINE uint32_t shunt_dev_group_size(enum shunt_scope scope)
{
	if (scope == SHUNT_SCOPE_BLOCK)
		return blockDim.x * blockDim.y * blockDim.z;
	return scope == SHUNT_SCOPE_WARP ? 32 : 1;
}

SHUNT_DEV_INLINE uint32_t shunt_dev_group_rank(enum shunt_scope scope)
{
	uint32_t thread = threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);

	if (scope == SHUNT_SCOPE_BLOCK)
		return thread;
	return scope == SHUNT_SCOPE_WARP ? thread % 32 : 0;
}

/* A fence by the leader, after this, also covers what the others did before it. */
SHUNT_DEV_INLINE void shunt_dev_group_sync(enum shunt_scope scope)
{
	if (scope == SHUNT_SCOPE_BLOCK)
		__syncthreads();
	else if (scope == SHUNT_SCOPE_WARP)
		__syncwarp();
}

/* Syncs, and gives all the leader's value. */
SHUNT_DEV_INLINE uint64_t shunt_dev_group_share(enum shunt_scope scope, uint64_t value)
{
	__shared__ uint64_t shared;

	if (scope == SHUNT_SCOPE_THREAD)
		return value;
	shunt_dev_group_sync(scope);
	if (scope == SHUNT_SCOPE_WARP)
		return __shfl_sync(~0u, (unsigned long long)value, 0);
	if (!shunt_dev_group_rank(scope))
		shared = value;
	__syncthreads();
	return shared;
}

#endif
