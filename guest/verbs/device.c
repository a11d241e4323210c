/* What the device and a connection's QP are like. */
#include "verbs.h"

bool is_device_lost;

/* The context that the connection manager uses too. */
struct ibv_context *device(void) {
    static struct ibv_context *context;
    if (!context) {
        struct ibv_context **all = rdma_get_devices(NULL);
        if (!all || !*all)
            fail("this guest has no RDMA device");
        context = *all;
    }
    return context;
}

bool is_iwarp(void) { return device()->device->transport_type == IBV_TRANSPORT_IWARP; }

bool has_qp(const struct object *connection) {
    return connection->id ? connection->id->qp : connection->qp;
}

struct ibv_qp *qp_of(const struct object *connection) {
    if (!has_qp(connection))
        fail("`%s` has no QP", connection->name);
    return connection->id ? connection->id->qp : connection->qp;
}

bool is_datagram(const struct object *connection) {
    return has_qp(connection) && qp_of(connection)->qp_type == IBV_QPT_UD;
}

bool is_in_state(const struct object *connection, enum ibv_qp_state state) {
    struct ibv_qp_attr attributes;
    struct ibv_qp_init_attr first;
    return has_qp(connection) &&
           !ibv_query_qp(qp_of(connection), &attributes, IBV_QP_STATE, &first) &&
           attributes.qp_state == state;
}

bool is_in_error(const struct object *connection) { return is_in_state(connection, IBV_QPS_ERR); }
