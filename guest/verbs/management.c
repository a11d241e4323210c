/* Steps that ask about a device and its things, or change them, and that move no data. */
#include "verbs.h"
#include <stdio.h>

void do_modify(const struct step *step) {
    struct object *object = subject(step);
    const char *option = object->kind == CONNECTION ? "state"
                         : object->kind == CQ       ? "size"
                         : object->kind == REGION   ? "access"
                                                    : "limit";
    const struct value *value = given(step, option);
    if (!value || step->count != 2)
        fail("of `%s` it changes `%s=`, and nothing else", object->name, option);
    if (object->kind == CONNECTION) {
        move_qp(object, value->number);
    } else if (object->kind == CQ) {
        require(ibv_resize_cq(object->cq, value->number), "ibv_resize_cq");
    } else if (object->kind == REGION) {
        int error =
            ibv_rereg_mr(object->region, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, value->number);
        require(error ? -1 : 0, "ibv_rereg_mr");
    } else {
        struct ibv_srq_attr attributes = {.srq_limit = value->number};
        require(ibv_modify_srq(object->srq, &attributes, IBV_SRQ_LIMIT), "ibv_modify_srq");
    }
}

static void query_device(void) {
    struct ibv_device_attr limits;
    struct ibv_port_attr port;
    union ibv_gid gid;
    __be16 key;
    require(ibv_query_device(device(), &limits), "ibv_query_device");
    require(ibv_query_port(device(), 1, &port), "ibv_query_port");
    require(ibv_query_gid(device(), 1, 0, &gid), "ibv_query_gid");
    if (!is_iwarp())
        require(ibv_query_pkey(device(), 1, 0, &key), "ibv_query_pkey");
    printf("device: %d QPs, %s\n", limits.max_qp, ibv_port_state_str(port.state));
}

void do_query(const struct step *step) {
    const struct object *object = step->count ? subject(step) : NULL;
    if (!object) {
        query_device();
    } else if (object->kind == SRQ) {
        struct ibv_srq_attr attributes;
        require(ibv_query_srq(object->srq, &attributes), "ibv_query_srq");
        printf("%s: limit %u\n", object->name, attributes.srq_limit);
    } else {
        struct ibv_qp_attr attributes;
        struct ibv_qp_init_attr first;
        require(ibv_query_qp(qp_of(object), &attributes, IBV_QP_STATE, &first), "ibv_query_qp");
        printf("%s: state %s\n", object->name, state_name(attributes.qp_state));
    }
}

/* What an event is about. Null for the device. */
static struct object *concerned(const struct ibv_async_event *event) {
    switch (event->event_type) {
    case IBV_EVENT_CQ_ERR:
        return event->element.cq->cq_context;
    case IBV_EVENT_SRQ_ERR:
    case IBV_EVENT_SRQ_LIMIT_REACHED:
        return event->element.srq->srq_context;
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR:
    case IBV_EVENT_COMM_EST:
    case IBV_EVENT_SQ_DRAINED:
    case IBV_EVENT_QP_LAST_WQE_REACHED:
        return event->element.qp->qp_context;
    default:
        return NULL;
    }
}

static bool is_fatal(enum ibv_event_type type) {
    return type == IBV_EVENT_QP_FATAL || type == IBV_EVENT_QP_REQ_ERR ||
           type == IBV_EVENT_QP_ACCESS_ERR;
}

bool receive_async_event(int wait, enum ibv_event_type *type) {
    struct ibv_async_event event;
    if (!is_readable(device()->async_fd, wait))
        return false;
    /* That is how it ends once the device has gone. */
    int error = ibv_get_async_event(device(), &event);
    is_device_lost |= error || event.event_type == IBV_EVENT_DEVICE_FATAL;
    require(error, "ibv_get_async_event");
    struct object *object = concerned(&event);
    printf("%s: %s\n", object ? object->name : "device", async_event_name(event.event_type));
    ibv_ack_async_event(&event);
    if (object && event.event_type != IBV_EVENT_COMM_EST)
        object->history.knows_of_error = true;
    if (object && object->kind == CONNECTION && !is_iwarp() && is_fatal(event.event_type))
        note_end(object);
    if (type)
        *type = event.event_type;
    return true;
}

void do_async(const struct step *step) {
    enum ibv_event_type type;
    while (!receive_async_event(time_left(), &type))
        give_up_if_late("asynchronous event");
    enum ibv_event_type wanted = number(step, "ASYNC-EVENT", type);
    if (type != wanted)
        fail("%s came, and not %s", async_event_name(type), async_event_name(wanted));
}
