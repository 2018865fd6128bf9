/*
 * The stream socket over which the two processes agree on what to do. No payload crosses it.
 * Only channel_fork() and channel_close() know that both are on one host.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* The initiator starts each transfer, keeps the time and prints. */
enum side { INITIATOR, RESPONDER, SIDES };

struct channel {
	enum side side;
	int fd;
};

/* Returns twice: the caller becomes the initiator, and its child the responder. */
void channel_fork(struct channel *channel);
void channel_close(struct channel *channel);

void channel_send(const struct channel *channel, const void *bytes, size_t len);
void channel_receive(const struct channel *channel, void *bytes, size_t len);
void channel_exchange(const struct channel *channel, const void *ours, void *theirs, size_t len);

/* Never blocks. Like every call here, it ends the process if the other one is gone. */
bool channel_readable(const struct channel *channel);

/* The initiator runs what lies between these first, so a fault of both sides is reported once. */
void channel_begin_turn(const struct channel *channel);
void channel_end_turn(const struct channel *channel);
