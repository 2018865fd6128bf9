#include "channel.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "fail.h"

void channel_fork(struct channel *channel)
{
	int ends[SIDES];
	pid_t child;

	if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends))
		fail("socketpair: %s", strerror(errno));
	child = fork();
	if (child < 0)
		fail("fork: %s", strerror(errno));
	channel->side = child ? INITIATOR : RESPONDER;
	channel->fd = ends[channel->side];
	close(ends[!channel->side]);
}

/* A responder that exits has given its own reason; one that is killed has not. */
static bool responder_succeeded(void)
{
	int status;

	if (wait(&status) < 0)
		fail("wait: %s", strerror(errno));
	if (WIFSIGNALED(status))
		fail("the responder was killed: %s", strsignal(WTERMSIG(status)));
	return WEXITSTATUS(status) == 0;
}

void channel_close(struct channel *channel)
{
	close(channel->fd);
	if (channel->side == INITIATOR && !responder_succeeded())
		exit(EXIT_FAILURE);
}

static __attribute__((noreturn)) void hung_up(const struct channel *channel)
{
	if (channel->side == INITIATOR && responder_succeeded())
		fail("the responder left early");
	exit(EXIT_FAILURE);
}

void channel_send(const struct channel *channel, const void *bytes, size_t len)
{
	if (send(channel->fd, bytes, len, MSG_NOSIGNAL) != (ssize_t)len)
		hung_up(channel);
}

void channel_receive(const struct channel *channel, void *bytes, size_t len)
{
	if (recv(channel->fd, bytes, len, MSG_WAITALL) != (ssize_t)len)
		hung_up(channel);
}

void channel_exchange(const struct channel *channel, const void *ours, void *theirs, size_t len)
{
	channel_send(channel, ours, len);
	channel_receive(channel, theirs, len);
}

bool channel_readable(const struct channel *channel)
{
	ssize_t got = recv(channel->fd, &(char){ 0 }, 1, MSG_PEEK | MSG_DONTWAIT);

	if (got == 0 || (got < 0 && errno != EAGAIN))
		hung_up(channel);
	return got > 0;
}

void channel_begin_turn(const struct channel *channel)
{
	if (channel->side == RESPONDER)
		channel_receive(channel, &(char){ 0 }, 1);
}

void channel_end_turn(const struct channel *channel)
{
	if (channel->side == INITIATOR)
		channel_send(channel, "", 1);
}
