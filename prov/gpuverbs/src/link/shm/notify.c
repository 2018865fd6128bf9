/* Gets a link's attention. A sleeper is woken by a datagram, which needs no descriptor per peer. */
#include <sys/socket.h>

#include "base/local.h"
#include "link/shm/state.h"

/* Anyone can list sockets, and an id admits its holder through the NIC. This has no easy inverse.
 */
static uint64_t disguise(uint64_t id)
{
	uint64_t mixed = id;

	for (int round = 0; round < 4; round++)
		mixed = (mixed ^ mixed >> 31) * UINT64_C(0x9e3779b97f4a7c15);
	return mixed + id;
}

socklen_t gv_shm_address(struct sockaddr_un *address, uint64_t id, const char *purpose)
{
	return gv_local_address(address, disguise(id), purpose);
}

void gv_shm_notify(const struct shm_link *link, struct shm_home *home, uint64_t id, uint64_t news)
{
	struct sockaddr_un address;

	atomic_fetch_or(&home->news, news);
	if (!atomic_load(&home->asleep) || !atomic_exchange(&home->asleep, 0))
		return;

	socklen_t len = gv_shm_address(&address, id, "wake");

	sendto(link->base.wait_fd, "", 1, MSG_NOSIGNAL, (struct sockaddr *)&address, len);
	atomic_fetch_or(&home->news, SHM_NEWS_WOKEN);
}
