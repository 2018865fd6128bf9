/* Memory at RECEIVER that is open to the other ranks, and one-sided operations on it. */
#pragma once

#include "transfer.h"

#define REMOTE_ACCESS (FI_REMOTE_READ | FI_REMOTE_WRITE)

/* Past every link's packets, and quicker to check than LARGE. */
#define LONG ((size_t)70001)

enum form { PLAIN, VECTOR, MESSAGE, INJECT_FLAG, INJECT, FORMS };

struct remote {
	uint64_t address, key;
};

/* The buffer and its registration exist at RECEIVER only. */
struct window {
	struct buffer *buffer;
	struct fid_mr *mr;
	struct remote remote;
};

/* All ranks call these. A closed window keeps its buffer. */
struct window window_open(struct endpoint *ep, size_t len, uint64_t access, uint64_t key);
void window_close(struct window *window);

struct remote at(const struct window *window, size_t offset);

/* The direction is FI_READ or FI_WRITE. The flags are for the message forms. */
ssize_t rma(struct endpoint *ep, uint64_t direction, enum form form, struct buffer *buffer,
	    struct remote remote, uint64_t flags);

/* Does one operation and waits for its counter to go up by exactly one. */
void counted(struct endpoint *ep, uint64_t direction, enum form form, struct buffer *buffer,
	     struct remote remote);

/* An atomic on 64-bit words. It fetches if there is a result, and its context is the operand. */
ssize_t atomic(struct endpoint *ep, enum fi_op op, struct buffer *operand, struct buffer *result,
	       struct remote remote, uint64_t flags);

struct buffer *word_new(struct endpoint *ep, uint64_t value);
uint64_t word_in(const struct buffer *buffer);

/* Calls a function with two connected endpoints in turn, which have counters and FI_ATOMIC. */
void with_both_kinds_of_key(void (*try)(struct endpoint *ep), struct config config);
