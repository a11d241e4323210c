/*
 * The bytes that a connection with `pattern` carries, by which its other end can tell right data.
 *
 * A byte of a region depends on its offset. A message's bytes depend on its number and its size.
 */
#include "verbs.h"
#include <endian.h>
#include <string.h>

/* It is never 0, which stands for a byte that nobody has written. */
static uint8_t byte_at(uint32_t seed, uint64_t offset) {
    return (uint32_t)((offset + seed) * 2654435761u) >> 24 | 1;
}

static uint32_t seed_of(const struct object *connection, unsigned number, size_t size) {
    /* A datagram may be lost. */
    return (is_datagram(connection) ? 0 : number) * 7919 + size * 104729;
}

static void fill(void *bytes, size_t size, uint32_t seed, uint64_t offset) {
    for (size_t at = 0; at < size; at++)
        ((uint8_t *)bytes)[at] = byte_at(seed, offset + at);
}

/* Below the offset `filled` no byte may be 0. */
static bool is_right(const void *bytes, size_t size, uint32_t seed, uint64_t offset,
                     uint64_t filled) {
    for (size_t at = 0; at < size; at++) {
        uint8_t byte = ((const uint8_t *)bytes)[at];
        if (byte != byte_at(seed, offset + at) && (byte || offset + at < filled))
            return false;
    }
    return true;
}

static bool is_blank(const char *bytes, size_t size) {
    return !size || (!*bytes && !memcmp(bytes, bytes + 1, size - 1));
}

void fill_region(struct object *region, void *bytes, size_t size) {
    region->pattern.memory = bytes;
    region->pattern.size = size;
    fill(bytes, size / 2, 0, 0);
}

void check_region(const struct object *region) {
    const struct pattern *pattern = &region->pattern;
    if (region->kind != REGION || !pattern->memory)
        return;
    if (!is_right(pattern->memory, pattern->size, 0, 0, pattern->size / 2))
        report("data", region, "a region has bytes that no Write has had for that place");
    if (!is_blank(pattern->memory + pattern->size, GUARD))
        report("data", region, "the memory behind a region has changed");
}

void fill_request(const struct request *request, char *bytes) {
    const struct pattern *pattern = &request->owner->pattern;
    if (!strcmp(request->verb, "write")) {
        fill(bytes, request->size, 0, request->remote_offset);
    } else if (!strcmp(request->verb, "send")) {
        fill(bytes, request->size, seed_of(request->owner, pattern->sent, request->size), 0);
        if (request->size >= sizeof pattern->last_write)
            memcpy(bytes, &pattern->last_write, sizeof pattern->last_write);
    }
}

void note_request(const struct request *request) {
    struct pattern *pattern = &request->owner->pattern;
    pattern->sent += !strcmp(request->verb, "send");
    if (!strcmp(request->verb, "write") && request->has_pattern)
        pattern->last_write = (struct span){request->remote_offset, request->size};
}

static void check_message(struct object *connection, const char *bytes, size_t size) {
    struct pattern *pattern = &connection->pattern;
    uint32_t seed = seed_of(connection, pattern->received++, size);
    struct span write = {0};
    size_t start = size >= sizeof write ? sizeof write : 0;
    memcpy(&write, bytes, start);
    if (!is_right(bytes + start, size - start, seed, start, size))
        report("data", connection, "a receive has other bytes than the Send that was its turn");
    else if (pattern->memory && (uint64_t)write.offset + write.size <= pattern->size &&
             !is_right(pattern->memory + write.offset, write.size, 0, write.offset, UINT64_MAX))
        report("data", connection, "a Send has arrived, and the Write before it has not");
}

void check_data(const struct request *request, struct object *connection,
                const struct ibv_wc *completion) {
    if (!strcmp(request->verb, "read") && request->has_pattern &&
        !is_right(request->bytes, request->size, 0, request->remote_offset,
                  be32toh(connection->remote.size) / 2))
        report("data", connection, "a Read has brought other bytes than its region has");
    if (request->queue != RECEIVES)
        return;
    bool is_write = completion->opcode == IBV_WC_RECV_RDMA_WITH_IMM;
    size_t size = is_write ? 0 : completion->byte_len;
    size_t header = is_datagram(connection) ? sizeof(struct ibv_grh) : 0;
    if (size > request->size || size < header) {
        report("completion", connection, "a receive has a length that does not fit its buffer");
        return;
    }
    if (request->has_own_memory && !is_blank(request->bytes + size, request->size - size))
        report("data", connection, "a receive's buffer has changed behind its message");
    if (connection->pattern.is_on && !is_write)
        check_message(connection, request->bytes + header, size - header);
}
