/* Who a message is from: FI_SOURCE, FI_DIRECTED_RECV, strangers and self. */
#include "harness/transfer.h"

static void try_directed(enum fi_av_type av_type)
{
	struct endpoint *ep = join(&(struct config){ .av_type = av_type });
	struct buffer *buffers[MAX_RANKS];

	for (int from = THIRD; from >= SENDER; from -= THIRD) {
		struct buffer *b = buffers[from] = buffer_new(ep, MEDIUM);

		if (rank == RECEIVER)
			post(fi_recv(ep->fid, b->data, b->len, b->desc, ep->peer[from], b));
	}
	for (int from = SENDER; from <= THIRD; from += THIRD) {
		struct buffer *b = buffers[from];

		barrier();
		if (rank == from) {
			buffer_fill(b, 0, b->len, from);
			post(fi_send(ep->fid, b->data, b->len, b->desc, ep->peer[RECEIVER], b));
			await_success(ep, b);
		} else if (rank == RECEIVER) {
			check_eq(await_success(ep, b).source, ep->peer[from]);
			buffer_check(b, b->len, from);
		}
	}
}

TEST(untagged_receive_waits_for_its_source, 3)
{
	try_directed(FI_AV_TABLE);
}

TEST(sources_in_a_map, 3, .applies = HOST_ONLY)
{
	try_directed(FI_AV_MAP);
}

/* The receiver has not inserted the sender. */
static struct endpoint *meet_as_stranger(void)
{
	struct endpoint *ep = meet(NULL);

	if (rank == SENDER)
		ep->peer[RECEIVER] = insert(ep, &ep->names[RECEIVER]);
	return ep;
}

TEST(stranger_is_heard_without_a_source, 2)
{
	struct endpoint *ep = meet_as_stranger();

	for (uint64_t tag = 0; tag < SIZE_CLASSES; tag++) {
		if (rank == SENDER)
			send_one(ep, RECEIVER, tag, size_classes[tag]);
		else
			check_eq(recv_one(ep, ANY_RANK, tag, size_classes[tag]).source,
				 FI_ADDR_NOTAVAIL);
	}
}

TEST(early_messages_match_once_their_sender_is_inserted, 2)
{
	struct endpoint *ep = meet_as_stranger();
	struct buffer *sent[SIZE_CLASSES] = { 0 };

	for (uint64_t tag = 0; rank == SENDER && tag < SIZE_CLASSES; tag++)
		sent[tag] = start_send(ep, RECEIVER, tag, size_classes[tag]);
	await_arrivals(ep, SENDER, RECEIVER);
	if (rank == RECEIVER)
		ep->peer[SENDER] = insert(ep, &ep->names[SENDER]);
	for (uint64_t tag = 0; tag < SIZE_CLASSES; tag++) {
		if (rank == SENDER)
			finish_send(ep, sent[tag]);
		else
			check_eq(recv_one(ep, SENDER, tag, size_classes[tag]).source,
				 ep->peer[SENDER]);
	}
	check_traffic(ep, SENDER, RECEIVER);
}

TEST(peer_removed_and_inserted_again, 2)
{
	struct endpoint *ep = join(NULL);

	for (int round = 0; round < 3; round++) {
		note("round %d", round);
		check_traffic(ep, SENDER, RECEIVER);
		barrier();
		if (round == 2 || rank == round) {
			must(fi_av_remove(ep->av, &ep->peer[!rank], 1, 0));
			ep->peer[!rank] = insert(ep, &ep->names[!rank]);
		}
		barrier();
	}
	check_traffic(ep, SENDER, RECEIVER);
}

TEST(self, 1)
{
	struct endpoint *ep = join(NULL);

	check_traffic(ep, rank, rank);
	for (uint64_t tag = 0; tag < SIZE_CLASSES; tag++) {
		struct buffer *buffer = start_recv(ep, ANY_RANK, tag, size_classes[tag]);

		send_one(ep, rank, tag, size_classes[tag]);
		check_eq(finish_recv(ep, buffer, tag, size_classes[tag]).source, ep->peer[rank]);
	}
}

TEST(two_endpoints_in_one_process, 1)
{
	struct endpoint *from = endpoint_open(NULL), *to = endpoint_open(NULL);

	from->peer[RECEIVER] = insert(from, &to->name);
	for (uint64_t tag = 0; tag < SIZE_CLASSES; tag++) {
		struct buffer *sent = start_send(from, RECEIVER, tag, size_classes[tag]);

		recv_one(to, ANY_RANK, tag, size_classes[tag]);
		finish_send(from, sent);
	}
}
