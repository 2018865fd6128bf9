/* Devices and their contexts. */
#pragma once

#include "call.h"

enum { MAX_DEVICES = 8 };

#define DEVICE_MEMORY (16ull << 30)

#define ENTER_DEVICE(device)        \
	ENTER(NEEDS_INIT);          \
	if (!device_exists(device)) \
	return CUDA_ERROR_INVALID_DEVICE

/* Never freed, so that the use of a destroyed one can be reported. */
struct CUctx_st {
	CUdevice device;
	unsigned references; /* 0 once destroyed */
	unsigned peers;	     /* a bit for each other device that its kernels may reach */
	CUresult fault;	     /* once set, every call in the context returns it */
	CUcontext next;
};

CUresult devices_init(void);
bool device_exists(CUdevice device);

CUcontext context_current(void);
CUresult context_status(CUcontext context);
