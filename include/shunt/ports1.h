/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * PORTS1, a run-time interface for the compilers of parallel languages. Link with -lshunt-ports1.
 *
 * Each process of a job is one context. Calls are thread-safe, except that ports1_Init() and
 * ports1_Finalize() need the program's other threads to stay out. They return 0, or a count, or a
 * negative errno that ports1_LastError() explains.
 */
#ifndef SHUNT_PORTS1_H
#define SHUNT_PORTS1_H

#include <shunt/base.h>

typedef void *LocalPointer;
typedef void LocalAddress;

/* An address space: the number of its host, and its own among those of that host. */
typedef struct OwnerContext {
	int nodenumber;
	int contextnumber;
#ifdef __cplusplus
	int operator==(OwnerContext other) const
	{
		return nodenumber == other.nodenumber && contextnumber == other.contextnumber;
	}
#endif
} OwnerContext;

/* An address in any context. Copy it as bytes, and do arithmetic on P. */
typedef struct GlobalPointer {
	LocalPointer P;
	OwnerContext O;
#ifdef __cplusplus
	LocalPointer toLocalPointer() const
	{
		return P;
	}
#endif
} GlobalPointer;

#ifdef __cplusplus
extern "C" {
#endif

/* Starting and ending */

/* Joins the job, as shunt_job_join() does. Other contexts' actions may run before it returns. */
SHUNT_API int ports1_Init(void);

/*
 * Ends the run-time. It waits until every context has called it, and no store, fetch or action is
 * left anywhere. Whatever the result, shared memory and handles are gone afterwards.
 */
SHUNT_API int ports1_Finalize(void);

/* Limits each later wait, that of ports1_Init() too. By default ten minutes; or SHUNT_FOREVER. */
SHUNT_API void ports1_SetTimeout(int timeout_ms);

/* Tells why the calling thread's last failed call failed. */
SHUNT_API const char *ports1_LastError(void);

/* Contexts and global pointers. A context that does not exist is { -1, -1 }. */

/* Returns the caller's rank, from 0, or the number of contexts. */
SHUNT_API int ports1_Rank(void);
SHUNT_API int ports1_Size(void);

/* Converts between ranks and contexts, or compares two contexts. */
SHUNT_API OwnerContext ports1_ContextOf(int rank);
SHUNT_API int ports1_RankOf(OwnerContext context);
SHUNT_API int ports1_SameContext(OwnerContext a, OwnerContext b);

/* Converts between an address of the caller's and a global pointer. */
SHUNT_API GlobalPointer ports1_toGlobalPointer(LocalPointer address);
SHUNT_API LocalPointer ports1_toLocalPointer(GlobalPointer pointer);

/* Allocation. These return NULL on failure, and free NULL. */

/*
 * Allocates memory that other contexts can store to and fetch from. It is aligned to 16 bytes, and
 * not zeroed.
 */
SHUNT_API void *ports1_SharedMalloc(size_t length);

/* Frees shared memory. Gives -EINVAL for what is not allocated. */
SHUNT_API int ports1_SharedFree(void *address);

/* Allocates or frees memory that only the caller uses. */
SHUNT_API void *ports1_LocalMalloc(size_t length);
SHUNT_API void ports1_LocalFree(void *address);

/*
 * Handles. A call that takes one starts an operation, whose buffer must stay as it is until that
 * has completed. A handle of 0 has completed. One thread at a time may use a handle.
 */

/*
 * Tests a handle. It returns 0 while that is pending. Otherwise it sets the handle to 0, and
 * returns 1 or the operation's error.
 */
SHUNT_API int ports1_Probe(int *handle);

/*
 * Waits for a handle. It does as ports1_Probe(), but gives 0 for success. After a timeout the
 * handle is still pending.
 */
SHUNT_API int ports1_Wait(int *handle);

/*
 * Waits for a handle, in the proposal's spelling. Having no result, it writes an error to stderr.
 */
SHUNT_API void ports_Wait(int *handle);

/*
 * Network DMA. It goes between any local memory and a context's shared memory; -EFAULT if it is not
 * that. A store has completed once its bytes are there. With a NULL `handle` the caller's next
 * ports1_Barrier() stands for it. Operations that are pending together take effect in any order.
 */

/* Starts a store to, or a fetch from, a context's shared memory. */
SHUNT_API int ports1_StoreStart(GlobalPointer dst, const void *src, int length, int *handle);
SHUNT_API int ports1_FetchStart(void *dst, GlobalPointer src, int length, int *handle);

/* Message passing. It is as in MPI, with one communicator and MPI_BYTE. Tags are not negative. */

#define PORTS1_ANY_SOURCE (-1)
#define PORTS1_ANY_TAG (-1)

typedef struct ports1_Status {
	int source;
	int tag;
	/* As it was sent. If that is more than the buffer holds, the receive gives -EMSGSIZE. */
	int length;
} ports1_Status;

/*
 * Sends or receives a message, or starts to. A `status` may be NULL. That of ports1_Irecv() is
 * filled by the call that completes its handle.
 */
SHUNT_API int ports1_Send(const void *buffer, int length, int dest, int tag);
SHUNT_API int ports1_Recv(void *buffer, int length, int source, int tag, ports1_Status *status);
SHUNT_API int ports1_Isend(const void *buffer, int length, int dest, int tag, int *handle);
SHUNT_API int ports1_Irecv(void *buffer, int length, int source, int tag, ports1_Status *status,
			   int *handle);

/* Looks for a message. Returns 1 if such a one has come, and 0 if not. */
SHUNT_API int ports1_Iprobe(int source, int tag, ports1_Status *status);

/*
 * Waits for all contexts. Returns once every context has called it, from one thread, and the
 * stores, fetches and actions that each began before that have completed. Gives the first error of
 * those that had no handle.
 */
SHUNT_API int ports1_Barrier(void);

/* Remote actions */

/*
 * Has context C run its handler on a copy of the buffer, and completes once that has returned. With
 * a NULL `handle` the buffer may be reused at once, and the next ports1_Barrier() stands for it.
 */
SHUNT_API int ports1_RemoteAction(OwnerContext C, int type, const LocalAddress *buffer, int length,
				  int *handle);

/*
 * Handles a remote action. The program defines this; if it does not, actions give -ENOENT. It runs
 * on a thread of its own, for one action at a time, and each asker's in order. `buffer` lasts until
 * it returns. It may make any call, but waiting for an action, ports1_Barrier() and
 * ports1_Finalize() give -EDEADLK.
 */
SHUNT_API void ports1_RemoteActionHandler(OwnerContext asker, int type, LocalAddress *buffer,
					  int length);

/* Clocks. They count in seconds, and need no ports1_Init(). */

/* Reads a clock that never steps. It is the same for the contexts of one node. */
SHUNT_API double ports1_WallClock(void);

/* Reads the CPU time of all the context's threads. */
SHUNT_API double ports1_UserClock(void);

/* Returns a clock's resolution. */
SHUNT_API double ports1_WallTick(void);
SHUNT_API double ports1_UserTick(void);

/*
 * Events. They are as in <shunt/trace.h>, and need no ports1_Init(). Contexts that name one file
 * share it. The proposal gives these no results, so they also write their errors to stderr.
 */

/* Opens, adds to, flushes or closes a file of events. */
SHUNT_API int ports1_EvInit(const char *filename);
SHUNT_API void ports1_Event(long int eventident, long int parameter);
SHUNT_API int ports1_EvFlush(void);
SHUNT_API int ports1_EvClose(void);

#ifdef __cplusplus
}
#endif

#endif
