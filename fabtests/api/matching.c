/*
 * Matching, checked against plain lists. All ranks play the same random script: SENDER and THIRD
 * send, and RECEIVER receives, peeks and cancels. A message's CQ data is its number.
 */
#include "harness/transfer.h"

enum { STEPS = 250, TAGS = 8, ROOM = 70000 };

/* A message or a receive. */
struct entry {
	int peer;
	uint64_t tag, ignore;
	size_t len;
	struct buffer *buffer;
	bool waiting;
};

/* Both lists are in the order of posting. */
struct model {
	struct endpoint *ep;
	uint64_t random;
	struct entry messages[STEPS], receives[STEPS];
	size_t message_count, receive_count;
};

static bool matches(const struct entry *receive, const struct entry *message)
{
	return (receive->peer == ANY_RANK || receive->peer == message->peer) &&
	       !((receive->tag ^ message->tag) & ~receive->ignore);
}

static struct entry *oldest_message_for(struct model *model, const struct entry *receive)
{
	for (size_t i = 0; i < model->message_count; i++)
		if (model->messages[i].waiting && matches(receive, &model->messages[i]))
			return &model->messages[i];
	return NULL;
}

static struct entry *oldest_receive_for(struct model *model, const struct entry *message)
{
	for (size_t i = 0; i < model->receive_count; i++)
		if (model->receives[i].waiting && matches(&model->receives[i], message))
			return &model->receives[i];
	return NULL;
}

/* Order is promised for each sender, so a receive from any may take the oldest of either. */
static struct entry *await_match(struct model *model, const struct entry *receive)
{
	struct completion done = await_success(model->ep, receive->buffer);
	struct entry *message, from_that_sender = *receive;

	check(done.entry.data < model->message_count);
	message = &model->messages[done.entry.data];
	from_that_sender.peer = message->peer;
	check(matches(receive, message));
	check(oldest_message_for(model, &from_that_sender) == message);
	check_eq(done.entry.tag, message->tag);
	check_eq(done.entry.len, message->len);
	check_eq(done.source, model->ep->peer[message->peer]);
	return message;
}

static void complete_receive(struct model *model, struct entry *receive)
{
	struct entry *message = await_match(model, receive);

	buffer_check(receive->buffer, message->len, message - model->messages);
	buffer_free(receive->buffer);
	message->waiting = receive->waiting = false;
}

static int random_sender(struct model *model)
{
	return random_below(&model->random, 2) ? SENDER : THIRD;
}

static struct entry random_receive(struct model *model)
{
	struct entry receive = { .waiting = true };

	receive.peer = random_below(&model->random, 3) ? random_sender(model) : ANY_RANK;
	receive.tag = random_below(&model->random, TAGS);
	receive.ignore = random_below(&model->random, 2) ? random_below(&model->random, TAGS) : 0;
	return receive;
}

static void step_send(struct model *model)
{
	static const size_t sizes[] = { 0, SMALL, SMALL, 100, MEDIUM, ROOM };
	const size_t number = model->message_count++;
	struct entry *message = &model->messages[number], *receive;

	message->peer = random_sender(model);
	message->tag = random_below(&model->random, TAGS);
	message->len = sizes[random_below(&model->random, ARRAY_SIZE(sizes))];
	message->waiting = true;
	barrier();
	if (rank == message->peer) {
		message->buffer = payload_new(model->ep, message->len, number);
		must(tsendmsg(model->ep, message->buffer, RECEIVER,
			      TAG(message->tag, .data = number), FI_REMOTE_CQ_DATA));
	}
	await_arrivals(model->ep, message->peer, RECEIVER);
	receive = oldest_receive_for(model, message);
	if (receive)
		complete_receive(model, receive);
}

static void post_receive(struct model *model, struct entry *receive)
{
	struct buffer *buffer = receive->buffer = buffer_new(model->ep, ROOM);

	post(fi_trecv(model->ep->fid, buffer->data, ROOM, buffer->desc,
		      address_of(model->ep, receive->peer), receive->tag, receive->ignore, buffer));
	if (oldest_message_for(model, receive))
		complete_receive(model, receive);
}

static void step_receive(struct model *model)
{
	struct entry receive = random_receive(model);

	if (rank != RECEIVER)
		return;
	model->receives[model->receive_count] = receive;
	post_receive(model, &model->receives[model->receive_count++]);
}

static void step_peek(struct model *model)
{
	struct entry peek = random_receive(model);
	struct buffer nothing = { 0 };

	if (rank != RECEIVER)
		return;
	peek.buffer = &nothing;
	must(trecvmsg(model->ep, &nothing, peek.peer, TAG(peek.tag, .ignore = peek.ignore),
		      FI_PEEK));
	if (oldest_message_for(model, &peek))
		await_match(model, &peek);
	else
		await_error(model->ep, &nothing, FI_ENOMSG);
}

static void cancel(struct model *model, struct entry *receive)
{
	must(fi_cancel(&model->ep->fid->fid, receive->buffer));
	await_error(model->ep, receive->buffer, FI_ECANCELED);
	buffer_free(receive->buffer);
	receive->waiting = false;
}

static void step_cancel(struct model *model)
{
	for (size_t i = random_below(&model->random, STEPS / 2); i < model->receive_count; i++) {
		if (model->receives[i].waiting) {
			cancel(model, &model->receives[i]);
			return;
		}
	}
}

static void drain(struct model *model)
{
	struct entry any = { .peer = ANY_RANK, .ignore = TAGS - 1 };

	for (size_t i = 0; i < model->receive_count; i++)
		if (model->receives[i].waiting)
			cancel(model, &model->receives[i]);
	while (rank == RECEIVER && oldest_message_for(model, &any))
		post_receive(model, &any);
	for (size_t i = 0; i < model->message_count; i++)
		if (model->messages[i].buffer)
			finish_send(model->ep, model->messages[i].buffer);
}

/* The share of sends decides which of the two queues grows. */
static void play(uint64_t percent_sends)
{
	struct model model = { .ep = join(NULL), .random = options.seed + percent_sends };

	for (int step = 0; step < STEPS; step++) {
		uint64_t choice = random_below(&model.random, 100);

		note("--seed %lu, step %d", options.seed, step);
		if (choice < percent_sends)
			step_send(&model);
		else if (choice < 80)
			step_receive(&model);
		else if (choice < 92)
			step_peek(&model);
		else
			step_cancel(&model);
	}
	drain(&model);
}

TEST(mostly_expected, 3)
{
	play(28);
}

TEST(balanced, 3)
{
	play(39);
}

TEST(mostly_unexpected, 3)
{
	play(52);
}

TEST(every_tag_bit_counts, 2)
{
	struct endpoint *ep = join(NULL);
	struct buffer *buffers[64];

	for (enum order order = 0; order < ORDERS; order++) {
		turn_begin(ep, order);
		for (int bit = 0; bit < 64; bit++) {
			if (rank == SENDER)
				buffers[bit] = start_send(ep, RECEIVER, 1ULL << bit, SMALL);
			else
				buffers[63 - bit] =
					start_recv(ep, SENDER, 1ULL << (63 - bit), SMALL);
		}
		turn_end(ep, order);
		for (int bit = 0; bit < 64; bit++)
			finish_transfer(ep, buffers[bit], 1ULL << bit);
	}
}
