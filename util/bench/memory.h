/* The memory that payloads live in. The processor reaches it only through its kind's copies. */
#pragma once

#include <rdma/fi_domain.h>
#include <stddef.h>

struct memory_kind {
	const char *name;
	enum fi_hmem_iface iface;
	void *(*allocate)(int device, size_t size);
	void (*release)(void *base);
	/* Each has finished when it returns. */
	void (*store)(void *to, const void *from_host, size_t len);
	void (*load)(void *to_host, const void *from, size_t len);
};

struct memory {
	const struct memory_kind *kind;
	int device;
	char *base;
	size_t size;
};

extern const struct memory_kind host_memory;
extern const struct memory_kind cuda_memory;
