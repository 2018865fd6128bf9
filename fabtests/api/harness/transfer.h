/* Tagged messages whose payload is seeded by their tag. Peers are given by rank. */
#pragma once

#include "buffer.h"

enum { ANY_RANK = -1 };

/* Sizes that fall to different protocols on every link. */
#define SMALL ((size_t)8)
#define MEDIUM ((size_t)3000)
#define LARGE (MIB + 3)
#define SIZE_CLASSES 5
extern const size_t size_classes[SIZE_CLASSES];

fi_addr_t address_of(const struct endpoint *ep, int peer);

struct buffer *start_send(struct endpoint *ep, int to, uint64_t tag, size_t len);
struct buffer *start_recv(struct endpoint *ep, int from, uint64_t tag, size_t len);

/* These wait, check the completion and the bytes, and free the buffer. */
void finish_send(struct endpoint *ep, struct buffer *buffer);
struct completion finish_recv(struct endpoint *ep, struct buffer *buffer, uint64_t tag, size_t len);

void send_one(struct endpoint *ep, int to, uint64_t tag, size_t len);
struct completion recv_one(struct endpoint *ep, int from, uint64_t tag, size_t len);

/* fi_tsendmsg and fi_trecvmsg on a whole buffer. Members that these do not set come from `msg`. */
ssize_t tsendmsg(struct endpoint *ep, struct buffer *buffer, int to, struct fi_msg_tagged msg,
		 uint64_t flags);
ssize_t trecvmsg(struct endpoint *ep, struct buffer *buffer, int from, struct fi_msg_tagged msg,
		 uint64_t flags);
#define TAG(...) ((struct fi_msg_tagged){ .tag = __VA_ARGS__ })

/* The calls below are made by all ranks; those that take no part pass through. */

/* Returns on `to` once all that `from` has sent it has arrived, matched or not. */
void await_arrivals(struct endpoint *ep, int from, int to);

/* Messages of each size class cross both ways. */
void check_traffic(struct endpoint *ep, int a, int b);

/* Between turn_begin and turn_end, SENDER and RECEIVER post one after the other. */
enum order { RECEIVE_FIRST, SEND_FIRST, ORDERS };
void turn_begin(struct endpoint *ep, enum order order);
void turn_end(struct endpoint *ep, enum order order);
const char *order_name(enum order order);

/* One message from SENDER to RECEIVER. */
void transfer(struct endpoint *ep, size_t len, enum order order);

/* Finishes the send on SENDER, and the receive of a whole buffer on RECEIVER. */
void finish_transfer(struct endpoint *ep, struct buffer *buffer, uint64_t tag);

/* Calls a function with each size class, in each order. */
void for_each_size_and_order(struct endpoint *ep,
			     void (*try)(struct endpoint *ep, size_t len, enum order order));
