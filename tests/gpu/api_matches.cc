// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Compiles only if our declarations of the CUDA driver agree with the real cuda.h. */
#include <cuda.h>

#include <type_traits>

#include "cuda_double/api.h"

/* Every driver since CUDA 11.3 exports this version, but CUDA 13 declares only a later one. */
#if CUDA_VERSION >= 13000
#undef cuStreamGetCaptureInfo
extern "C" CUresult cuStreamGetCaptureInfo_v2(CUstream, CUstreamCaptureStatus *, cuuint64_t *,
					      CUgraph *, const CUgraphNode **, size_t *);
#endif

#define STRING(x) #x
#define EXPANDED_STRING(x) STRING(x)

constexpr bool same_text(const char *a, const char *b)
{
	return *a == *b && (!*a || same_text(a + 1, b + 1));
}

/* Of one size and class, and so is what they point to, unless ours is a plain `void *`. */
template <typename Ours, typename Theirs> constexpr bool passed_alike()
{
	if constexpr (std::is_same_v<Ours, void *> || std::is_same_v<Ours, const void *>)
		return std::is_pointer_v<Theirs>;
	else if constexpr (std::is_function_v<Ours>)
		return std::is_same_v<Ours, Theirs>;
	else if constexpr (std::is_pointer_v<Ours> && std::is_pointer_v<Theirs>)
		return passed_alike<std::remove_pointer_t<Ours>, std::remove_pointer_t<Theirs>>();
	else
		return sizeof(Ours) == sizeof(Theirs) &&
		       std::is_pointer_v<Ours> == std::is_pointer_v<Theirs> &&
		       std::is_class_v<Ours> == std::is_class_v<Theirs>;
}

template <typename... Ours, typename... Theirs>
constexpr bool called_alike(int (*)(Ours...), CUresult (*)(Theirs...))
{
	return (passed_alike<Ours, Theirs>() && ...);
}

#define CHECK_CONSTANT(ours, theirs, value) static_assert((int)ours == (int)theirs, #theirs);
/* Where cuda.h redirects a name to a versioned symbol, we must load that one. */
#define CHECK_FUNCTION(name, suffix, parameters)                                       \
	static_assert(called_alike((int(*) parameters) nullptr, name##suffix), #name); \
	static_assert(same_text(EXPANDED_STRING(name), #name #suffix) ||               \
			      same_text(EXPANDED_STRING(name), #name),                 \
		      #name);
#define CHECK_FIELD(ours, field, theirs, their_field) \
	static_assert(offsetof(ours, field) == offsetof(theirs, their_field), #their_field)

CUDA_CONSTANTS(CHECK_CONSTANT)
CUDA_TEST_CONSTANTS(CHECK_CONSTANT)
CUDA_FUNCTIONS(CHECK_FUNCTION)
CUDA_TEST_FUNCTIONS(CHECK_FUNCTION)

CHECK_FIELD(cuda_location, gpu, CUmemLocation, id);
CHECK_FIELD(cuda_properties, handle_types, CUmemAllocationProp, requestedHandleTypes);
CHECK_FIELD(cuda_properties, location, CUmemAllocationProp, location);
CHECK_FIELD(cuda_properties, for_rdma, CUmemAllocationProp, allocFlags.gpuDirectRDMACapable);
CHECK_FIELD(cuda_access, flags, CUmemAccessDesc, flags);
CHECK_FIELD(cuda_launch_option, value, CUlaunchAttribute, value);
CHECK_FIELD(cuda_launch, block, CUlaunchConfig, blockDimX);
CHECK_FIELD(cuda_launch, stream, CUlaunchConfig, hStream);
CHECK_FIELD(cuda_launch, options, CUlaunchConfig, attrs);
CHECK_FIELD(cuda_launch, nr_options, CUlaunchConfig, numAttrs);
static_assert(sizeof(cuda_launch_option) == sizeof(CUlaunchAttribute));
