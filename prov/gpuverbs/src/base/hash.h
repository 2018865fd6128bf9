/* uthash, set up for a library: running out of memory fails the insertion instead of exiting. */
#pragma once

#define HASH_NONFATAL_OOM 1
#include <uthash.h>

#define gv_hash_find_u64(table, key, out) HASH_FIND(hh, table, &(key), sizeof(uint64_t), out)
#define gv_hash_add_u64(table, field, item) HASH_ADD(hh, table, field, sizeof(uint64_t), item)

/* After an insertion: whether it took. */
#define gv_hash_added(item) ((item)->hh.tbl != NULL)
