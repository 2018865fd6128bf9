#include "meter.h"

#include <signal.h>
#include <stdint.h>
#include <ucontext.h>

static volatile struct reading current;
static long overhead;

/* A repeated string instruction traps once for each element, and counts once. */
static void on_step(int signal, siginfo_t *info, void *context)
{
	static const uint8_t *previous;
	const uint8_t *next = (void *)((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP];

	current.instructions += next != previous;
	previous = next;
	/* The instruction after a system call runs without a trap in between. */
	if (next && next[0] == 0x0f && next[1] == 0x05) {
		current.system_calls++;
		current.instructions++;
	}
}

__attribute__((noinline)) struct reading meter(void (*function)(void))
{
	__asm__("" : "+r"(function)); /* so that no caller gets a specialised copy */
	current = (struct reading){ -overhead, 0 };
	__asm__ volatile("pushf; orq $0x100, (%%rsp); popf" ::: "memory", "cc");
	function();
	__asm__ volatile("pushf; andq $~0x100, (%%rsp); popf" ::: "memory", "cc");
	return current;
}

static void nothing(void)
{
}

void meter_init(void)
{
	sigaction(SIGTRAP, &(struct sigaction){ .sa_sigaction = on_step, .sa_flags = SA_SIGINFO },
		  0);
	overhead = meter(nothing).instructions;
}
