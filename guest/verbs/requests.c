/* Steps that post work requests. */
#include "verbs.h"
#include <endian.h>
#include <stdlib.h>
#include <string.h>

enum { DEFAULT_RECEIVE_SIZE = 4096, MAX_BUFFER = 1 << 30 };

/* The memory of a step's requests, which lie one behind the other. */
struct buffer {
    char *bytes;
    /* Of one request. */
    size_t size;
    uint32_t key;
    /* Unless the step has named a region. */
    struct ibv_mr *own;
    /* It has no bytes that the script has given. */
    bool is_blank;
};

static struct buffer make_buffer(const struct object *owner, size_t size, size_t count,
                                 int rights) {
    if (size * count > MAX_BUFFER)
        fail("its requests take more than 1 GiB together");
    if (!owner->pd)
        fail("`%s` has no QP", owner->name);
    struct buffer buffer = {.bytes = allocate_memory(size * count), .size = size, .is_blank = true};
    if (size && count) {
        buffer.own =
            require_made(ibv_reg_mr(owner->pd, buffer.bytes, size * count, rights), "ibv_reg_mr");
        buffer.key = buffer.own->lkey;
    }
    return buffer;
}

/*
 * `size` is for a step that gives none. If that is ALL too, the requests share the step's region,
 * and without one each has `otherwise` bytes.
 */
static struct buffer find_buffer(const struct step *step, size_t size, size_t otherwise,
                                 int rights) {
    const struct object *region = named(step, "region");
    size_t count = number(step, "count", 1), offset = number(step, "offset", 0);
    size = number(step, "size", size);
    if (!region && given(step, "offset"))
        fail("`offset=` needs `region=`");
    if (!region)
        return make_buffer(subject(step), size == ALL ? otherwise : size, count, rights);
    const struct ibv_mr *mr = region->region;
    if (size == ALL)
        size = offset < mr->length && count ? (mr->length - offset) / count : 0;
    /* Requests may reach past the region, as that is for the card to refuse. */
    return (struct buffer){.bytes = (char *)mr->addr + offset, .size = size, .key = mr->lkey};
}

/* The memory of Sends or Writes, with their data in it. */
static struct buffer fill_buffer(const struct step *step) {
    const struct value *data = given(step, "data");
    const struct object *advertised = named(step, "advertise");
    if (!!data + !!advertised + !!given(step, "region") > 1)
        fail("what it carries is one of `data=`, `advertise=` and `region=`");
    if (!data && !advertised)
        return find_buffer(step, ALL, 0, 0);
    struct advertisement advertisement = {0};
    if (advertised)
        advertisement = advertise_on(subject(step), advertised);
    const void *bytes = data ? (const void *)data->text : &advertisement;
    size_t length = data ? data->length : sizeof advertisement;
    if (length > number(step, "size", length))
        fail("its %zu bytes do not fit in `size=`", length);
    struct buffer buffer = find_buffer(step, length, length, 0);
    buffer.is_blank = false;
    for (size_t index = 0; index < number(step, "count", 1); index++)
        memcpy(buffer.bytes + index * buffer.size, bytes, length);
    return buffer;
}

/* Points `pieces` at a request's memory, and returns how many it takes. */
static int cut(const struct request *request, uint32_t key, size_t most, struct ibv_sge *pieces) {
    size_t count = request->size < most ? request->size : most, start = 0;
    /* irdma's provider reads the first even if there is none. */
    pieces[0] = (struct ibv_sge){(uintptr_t)request->bytes, 0, key};
    for (size_t index = 0; index < count; index++) {
        size_t end = request->size * (index + 1) / count;
        pieces[index] = (struct ibv_sge){(uintptr_t)request->bytes + start, end - start, key};
        start = end;
    }
    return count;
}

/* Enters the next request of a queue. */
static struct request *add_request(struct object *owner, const char *verb, enum queue queue,
                                   const struct buffer *buffer, size_t index) {
    requests = require_made(reallocarray(requests, request_count + 1, sizeof *requests), "realloc");
    struct request *request = &requests[request_count++];
    *request = (struct request){
        .owner = owner,
        .verb = verb,
        .queue = queue,
        .number = owner->posted[queue] + 1,
        .bytes = buffer->bytes + index * buffer->size,
        .size = buffer->size,
        .buffer = index ? NULL : buffer->own,
        .has_own_memory = buffer->is_blank,
        .is_early = !owner->history.established,
        .is_late = owner->ended_at || owner->history.failed || is_readable(device()->async_fd, 0) ||
                   (owner->id && is_readable(event_channel()->fd, 0)),
        .posted_at = milliseconds(),
        /* Until it has been posted. */
        .is_abandoned = true,
    };
    return request;
}

static void note_posted(struct request *request, const struct ibv_cq *cq, bool is_signalled) {
    request->owner->posted[request->queue]++;
    request->cq = cq;
    request->is_signalled = is_signalled;
    request->is_abandoned = false;
}

static void post_receives(struct object *owner, struct buffer buffer, size_t count) {
    struct ibv_qp *qp = owner->kind == SRQ ? NULL : qp_of(owner);
    for (size_t index = 0; index < count; index++) {
        struct ibv_sge pieces[MOST_PIECES];
        struct request *request = add_request(owner, "recv", RECEIVES, &buffer, index);
        struct ibv_recv_wr *bad, work = {.wr_id = request_count, .sg_list = pieces};
        work.num_sge = cut(request, buffer.key, qp ? owner->pieces : 1, pieces);
        if (qp)
            require(ibv_post_recv(qp, &work, &bad), "ibv_post_recv");
        else
            require(ibv_post_srq_recv(owner->srq, &work, &bad), "ibv_post_srq_recv");
        note_posted(request, qp ? qp->recv_cq : NULL, true);
    }
}

void post_first_receives(const struct step *step, struct object *connection) {
    size_t count = number(step, "receives", 0);
    post_receives(connection,
                  make_buffer(connection, DEFAULT_RECEIVE_SIZE, count, IBV_ACCESS_LOCAL_WRITE),
                  count);
}

void do_recv(const struct step *step) {
    struct buffer buffer = find_buffer(step, ALL, DEFAULT_RECEIVE_SIZE, IBV_ACCESS_LOCAL_WRITE);
    post_receives(subject(step), buffer, number(step, "count", 1));
}

/* Posts the step's requests, each as `work` says. A Write or a Read goes on where the last ended.
 */
static void post_sends(const struct step *step, struct buffer buffer, struct ibv_send_wr work) {
    struct object *connection = subject(step);
    struct ibv_qp *qp = qp_of(connection);
    bool has_pattern = connection->pattern.is_on;
    if (has_pattern && !buffer.is_blank)
        fail("a connection with the `pattern` carries no other bytes");
    unsigned every = number(step, "signal", 1);
    unsigned flags = (given(step, "fence") ? IBV_SEND_FENCE : 0) |
                     (given(step, "inline") ? IBV_SEND_INLINE : 0) |
                     (given(step, "solicited") ? IBV_SEND_SOLICITED : 0);
    if (given(step, "immediate"))
        work.imm_data = htobe32(number(step, "immediate", 0));
    for (size_t index = 0; index < number(step, "count", 1); index++) {
        struct ibv_sge pieces[MOST_PIECES];
        struct request *request = add_request(connection, step->verb->name, SENDS, &buffer, index);
        request->remote_offset = number(step, "at", 0) + index * buffer.size;
        request->has_pattern = has_pattern && !given(step, "key") && !given(step, "remote");
        if (has_pattern)
            fill_request(request, buffer.bytes + index * buffer.size);
        bool is_signalled = every && request->number % every == 0;
        struct ibv_send_wr *bad;
        work.wr_id = request_count;
        work.sg_list = pieces;
        /* An iWARP Read has one sink. */
        bool is_whole = work.opcode == IBV_WR_RDMA_READ && is_iwarp();
        work.num_sge = cut(request, buffer.key, is_whole ? 1 : connection->pieces, pieces);
        work.send_flags = flags | (is_signalled ? IBV_SEND_SIGNALED : 0);
        require(ibv_post_send(qp, &work, &bad), "ibv_post_send");
        note_posted(request, qp->send_cq, is_signalled);
        note_request(request);
        if (qp->qp_type == IBV_QPT_RC)
            work.wr.rdma.remote_addr += buffer.size;
    }
}

void do_send(const struct step *step) {
    const struct object *connection = subject(step);
    if (given(step, "invalidate") && given(step, "immediate"))
        fail("a Send has either `invalidate=` or `immediate=`");
    struct ibv_send_wr work = {
        .opcode = given(step, "invalidate")  ? IBV_WR_SEND_WITH_INV
                  : given(step, "immediate") ? IBV_WR_SEND_WITH_IMM
                                             : IBV_WR_SEND,
        .invalidate_rkey = number(step, "invalidate", 0),
    };
    if (qp_of(connection)->qp_type == IBV_QPT_UD) {
        if (!connection->path)
            fail("its datagrams have nowhere to go before `ready`, a connect or a join");
        work.wr.ud.ah = connection->path;
        work.wr.ud.remote_qpn = be32toh(connection->peer.qp);
        work.wr.ud.remote_qkey = number(step, "qkey", connection->qkey ?: DEFAULT_QKEY);
    } else if (given(step, "qkey")) {
        fail("only a datagram has a `qkey=`");
    }
    post_sends(step, fill_buffer(step), work);
}

/* A provider would take a part of any other request for the address of a datagram's path. */
static void refuse_on_datagrams(const struct step *step) {
    if (is_datagram(subject(step)))
        fail("a QP for datagrams has only `send` and `recv`");
}

/* A Write or a Read, with its place at the peer. */
static struct ibv_send_wr aim(const struct step *step, enum ibv_wr_opcode opcode) {
    const struct object *region = named(step, "remote");
    struct advertisement remote = region ? advertise(region) : subject(step)->remote;
    refuse_on_datagrams(step);
    if (!remote.key && !given(step, "key"))
        fail("its peer has advertised no region, so it needs `remote=` or `key=`");
    return (struct ibv_send_wr){
        .opcode = opcode,
        .wr.rdma.remote_addr = be64toh(remote.address) + number(step, "at", 0),
        .wr.rdma.rkey = number(step, "key", be32toh(remote.key)),
    };
}

void do_write(const struct step *step) {
    struct ibv_send_wr work =
        aim(step, given(step, "immediate") ? IBV_WR_RDMA_WRITE_WITH_IMM : IBV_WR_RDMA_WRITE);
    post_sends(step, fill_buffer(step), work);
}

void do_read(const struct step *step) {
    struct ibv_send_wr work = aim(step, IBV_WR_RDMA_READ);
    /* In iWARP the peer writes the answer, as it would any other tagged data. */
    int rights = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE;
    post_sends(step, find_buffer(step, ALL, 0, rights), work);
}

/* Posts a request that moves no data. */
static void post_bare(const struct step *step, struct ibv_send_wr work, struct ibv_mw *of_type_1) {
    struct object *connection = subject(step);
    struct ibv_qp *qp = qp_of(connection);
    refuse_on_datagrams(step);
    struct request *request =
        add_request(connection, step->verb->name, SENDS, &(struct buffer){0}, 0);
    struct ibv_send_wr *bad;
    struct ibv_mw_bind bind = {request_count, IBV_SEND_SIGNALED, work.bind_mw.bind_info};
    work.wr_id = request_count;
    work.send_flags = IBV_SEND_SIGNALED;
    if (of_type_1)
        require(ibv_bind_mw(qp, of_type_1, &bind), "ibv_bind_mw");
    else
        require(ibv_post_send(qp, &work, &bad), "ibv_post_send");
    note_posted(request, qp->send_cq, true);
}

void do_bind(const struct step *step) {
    struct ibv_mw *window = named(step, "WINDOW")->window;
    struct ibv_mr *region = named(step, "REGION")->region;
    struct ibv_send_wr work = {.opcode = IBV_WR_BIND_MW};
    work.bind_mw.mw = window;
    work.bind_mw.rkey = ibv_inc_rkey(window->rkey);
    work.bind_mw.bind_info =
        (struct ibv_mw_bind_info){region, (uintptr_t)region->addr, region->length,
                                  IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE};
    post_bare(step, work, window->type == IBV_MW_TYPE_1 ? window : NULL);
    window->rkey = work.bind_mw.rkey;
}

void do_invalidate(const struct step *step) {
    const struct object *object = named(step, "REGION|WINDOW");
    uint32_t key = object->window ? object->window->rkey : object->region->rkey;
    post_bare(step, (struct ibv_send_wr){.opcode = IBV_WR_LOCAL_INV, .invalidate_rkey = key}, NULL);
}
