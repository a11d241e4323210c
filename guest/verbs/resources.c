/* Steps on the device, and on its domains, queues and regions. */
#include "verbs.h"
#include <endian.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { DEFAULT_CQ_SIZE = 256, DEFAULT_SRQ_SIZE = 64, DEFAULT_REGION_SIZE = 4096 };
enum { DEFAULT_QUEUE_SIZE = 64 };

/* That of the step's `pd`, or else the one that all other steps share. */
struct ibv_pd *domain(const struct step *step) {
    static struct ibv_pd *shared;
    if (given(step, "pd"))
        return named(step, "pd")->pd;
    if (!shared)
        shared = require_made(ibv_alloc_pd(device()), "ibv_alloc_pd");
    return shared;
}

struct ibv_cq *make_cq(struct object *owner, int size) {
    struct ibv_comp_channel *channel =
        require_made(ibv_create_comp_channel(device()), "ibv_create_comp_channel");
    return require_made(ibv_create_cq(device(), size, owner, channel, 0), "ibv_create_cq");
}

struct ibv_qp_init_attr describe_qp(const struct step *step, struct object *connection) {
    const struct object *cq = named(step, "cq"), *receive_cq = named(step, "recv-cq");
    const struct object *srq = named(step, "srq");
    unsigned first = number(step, "receives", 0);
    connection->pieces = number(step, "sges", 1) ?: 1;
    connection->pattern.is_on = given(step, "pattern");
    struct ibv_qp_cap sizes = {
        .max_send_wr = number(step, "sq-size", DEFAULT_QUEUE_SIZE),
        .max_recv_wr =
            number(step, "rq-size", first > DEFAULT_QUEUE_SIZE ? first : DEFAULT_QUEUE_SIZE),
        .max_send_sge = connection->pieces,
        .max_recv_sge = connection->pieces,
        .max_inline_data = number(step, "inline-size", 0),
    };
    connection->pd = domain(step);
    connection->srq = srq ? srq->srq : NULL;
    connection->cq = cq ? cq->cq : make_cq(connection, sizes.max_send_wr + sizes.max_recv_wr);
    return (struct ibv_qp_init_attr){
        .qp_context = connection,
        .send_cq = connection->cq,
        .recv_cq = receive_cq ? receive_cq->cq : connection->cq,
        .srq = connection->srq,
        .cap = sizes,
        .qp_type = given(step, "datagram") ? IBV_QPT_UD : IBV_QPT_RC,
    };
}

void move_qp(struct object *connection, enum ibv_qp_state state) {
    struct ibv_qp *qp = qp_of(connection);
    struct ibv_qp_attr attributes = {
        .qp_state = state, .port_num = 1, .qkey = DEFAULT_QKEY, .qp_access_flags = ALL_RIGHTS};
    int mask = IBV_QP_STATE;
    if (connection->qp && state == IBV_QPS_INIT)
        mask |= IBV_QP_PKEY_INDEX | IBV_QP_PORT |
                (qp->qp_type == IBV_QPT_UD ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS);
    connection->history.knows_of_error |= state != IBV_QPS_INIT && state != IBV_QPS_RTS;
    require(UNLOCKED(ibv_modify_qp(qp, &attributes, mask)), "ibv_modify_qp");
    if (state == IBV_QPS_ERR)
        note_end(connection);
    /* An iWARP QP has no such move, and siw lets it succeed with no effect. */
    if (state == IBV_QPS_RESET && !is_in_state(connection, IBV_QPS_RTS)) {
        abandon_requests(connection);
        connection->ended_at = connection->pattern.is_on = 0;
        memset(connection->history.has_failure, 0, sizeof connection->history.has_failure);
    }
}

struct advertisement advertise(const struct object *region) {
    const struct ibv_mr *mr = region->region;
    return (struct advertisement){htobe64((uintptr_t)mr->addr), htobe32(mr->rkey),
                                  htobe32(mr->length)};
}

struct advertisement advertise_on(struct object *connection, const struct object *region) {
    connection->pattern.memory = region->pattern.memory;
    connection->pattern.size = region->pattern.size;
    return advertise(region);
}

struct object *fresh(const struct step *step) {
    struct object *object = step->values[0].object;
    if (exists(object))
        fail("`%s` exists already; `destroy` frees the name", object->name);
    return object;
}

void do_open(const struct step *step) {
    printf("opened %s\n", ibv_get_device_name(device()->device));
}

void do_pd(const struct step *step) {
    struct object *object = fresh(step);
    bool is_global = given(step, "global-key");
    object->pd = require_made(is_global ? make_pd_with_global_key() : ibv_alloc_pd(device()),
                              "ibv_alloc_pd");
}

void do_cq(const struct step *step) {
    struct object *object = fresh(step);
    object->cq = make_cq(object, number(step, "size", DEFAULT_CQ_SIZE));
}

void do_srq(const struct step *step) {
    struct object *object = fresh(step);
    struct ibv_srq_init_attr attributes = {
        .srq_context = object,
        .attr = {.max_wr = number(step, "size", DEFAULT_SRQ_SIZE), .max_sge = 1},
    };
    object->srq = require_made(ibv_create_srq(domain(step), &attributes), "ibv_create_srq");
    object->pd = object->srq->pd;
}

void do_region(const struct step *step) {
    struct object *object = fresh(step);
    const struct value *data = given(step, "data");
    size_t size = number(step, "size", DEFAULT_REGION_SIZE);
    if (data && data->length > size)
        fail("%zu bytes of data do not fit in %zu", data->length, size);
    if (data && given(step, "pattern"))
        fail("it holds either `data=` or the `pattern`");
    void *memory = allocate_memory(size + GUARD);
    if (given(step, "pattern"))
        fill_region(object, memory, size);
    if (data)
        memcpy(memory, data->text, data->length);
    int rights = number(step, "access", ALL_RIGHTS);
    struct ibv_pd *pd = domain(step);
    object->region = require_made(UNLOCKED(ibv_reg_mr(pd, memory, size, rights)), "ibv_reg_mr");
}

void do_window(const struct step *step) {
    struct object *object = fresh(step);
    object->window = require_made(ibv_alloc_mw(domain(step), number(step, "type", IBV_MW_TYPE_1)),
                                  "ibv_alloc_mw");
}

void do_show(const struct step *step) {
    const struct object *object = subject(step);
    size_t length = object->region->length, offset = number(step, "offset", 0);
    size_t size = number(step, "size", offset < length ? length - offset : 0);
    if (offset + size > length)
        fail("it has only %zu bytes", length);
    printf("%s: ", object->name);
    print_bytes((char *)object->region->addr + offset, size, size);
    putchar('\n');
}
