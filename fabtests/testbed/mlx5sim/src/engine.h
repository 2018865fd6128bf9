/* The device thread, and the one lock that covers all state of the model. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Holds the lock to the end of the enclosing block. */
#define ENGINE_LOCKED \
	__attribute__((cleanup(engine_unlock), unused)) int cancel_state = engine_lock()
int engine_lock(void);
void engine_unlock(const int *cancel_state);

/* Joins the fabric and starts the thread, once. Sets errno on failure. */
bool engine_start(void);

/* Looks at every doorbell once, and says whether there was work. */
bool engine_step(void);

uint64_t engine_nanoseconds(void);
