/* Primary and created contexts, and each thread's stack of them. */
#include "memory.h"
#include "stream.h"

enum { STACK_DEPTH = 64 };

static struct CUctx_st primaries[MAX_DEVICES];
static CUcontext created;
static _Thread_local CUcontext stack[STACK_DEPTH];
static _Thread_local int depth;

CUcontext context_current(void)
{
	return depth ? stack[depth - 1] : NULL;
}

CUresult context_status(CUcontext context)
{
	if (!context)
		return CUDA_ERROR_INVALID_CONTEXT;
	return context->references ? context->fault : CUDA_ERROR_CONTEXT_IS_DESTROYED;
}

static CUresult push(CUcontext context)
{
	if (depth == STACK_DEPTH)
		return CUDA_ERROR_OUT_OF_MEMORY;
	stack[depth++] = context;
	return CUDA_SUCCESS;
}

static void tear_down(CUcontext context)
{
	streams_destroy_all(context);
	regions_destroy_all(context);
	context->peers = 0;
	context->fault = CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device)
{
	ENTER_DEVICE(device);
	primaries[device].device = device;
	primaries[device].references++;
	*context = &primaries[device];
	return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device)
{
	ENTER_DEVICE(device);
	if (!primaries[device].references)
		return CUDA_ERROR_INVALID_CONTEXT;
	if (!--primaries[device].references)
		tear_down(&primaries[device]);
	return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxReset(CUdevice device)
{
	ENTER_DEVICE(device);
	tear_down(&primaries[device]);
	return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *active)
{
	ENTER_DEVICE(device);
	*flags = 0;
	*active = primaries[device].references > 0;
	return CUDA_SUCCESS;
}

#if CUDA_VERSION >= 13000
CUresult cuCtxCreate(CUcontext *context, CUctxCreateParams *params, unsigned flags, CUdevice device)
#else
CUresult cuCtxCreate(CUcontext *context, unsigned flags, CUdevice device)
#endif
{
	ENTER_DEVICE(device);
	*context = zeroed(sizeof(**context));
	**context = (struct CUctx_st){ .device = device, .references = 1, .next = created };
	created = *context;
	return push(created);
}

CUresult cuCtxDestroy(CUcontext context)
{
	ENTER(NEEDS_INIT);
	if (!context || !context->references || context == &primaries[context->device])
		return CUDA_ERROR_INVALID_CONTEXT;
	tear_down(context);
	context->references = 0;
	depth -= context_current() == context;
	return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context)
{
	ENTER(NEEDS_INIT);
	return context ? push(context) : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuCtxPopCurrent(CUcontext *context)
{
	ENTER(NEEDS_INIT);
	if (!depth)
		return CUDA_ERROR_INVALID_CONTEXT;
	if (context)
		*context = context_current();
	depth--;
	return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context)
{
	ENTER(NEEDS_INIT);
	depth -= depth > 0;
	return context ? push(context) : CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context)
{
	ENTER(NEEDS_INIT);
	*context = context_current();
	return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *device)
{
	ENTER(NEEDS_CONTEXT);
	*device = context_current()->device;
	return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize(void)
{
	ENTER(NEEDS_CONTEXT);
	return capture_forbids(context_current()) ?: streams_drain_all(context_current());
}

CUresult cuCtxGetStreamPriorityRange(int *least, int *greatest)
{
	ENTER(NEEDS_CONTEXT);
	if (least)
		*least = 0;
	if (greatest)
		*greatest = -5;
	return CUDA_SUCCESS;
}

CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned flags)
{
	ENTER(NEEDS_CONTEXT);
	CUcontext context = context_current();

	if (context_status(peer))
		return CUDA_ERROR_INVALID_CONTEXT;
	if (flags || peer->device == context->device)
		return CUDA_ERROR_INVALID_VALUE;
	if (context->peers & 1u << peer->device)
		return CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED;
	context->peers |= 1u << peer->device;
	return CUDA_SUCCESS;
}
