/* Steps that connect QPs without the connection manager, as most programs for RoCE do. */
#include "verbs.h"
#include <endian.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* In InfiniBand's codes: 67 ms for an ACK, and 0.64 ms for a receive. */
enum { ACK_TIMEOUT = 14, RNR_TIMER = 12, HOP_LIMIT = 64 };
enum { RECONNECT_MICROSECONDS = 10000 };

/* What `exchange` sends. */
struct greeting {
    struct endpoint endpoint;
    struct advertisement region;
};

void do_qp(const struct step *step) {
    struct object *connection = fresh(step);
    if (is_iwarp())
        fail("on iWARP only the connection manager connects a QP: use `connect` and `accept`");
    struct ibv_qp_init_attr attributes = describe_qp(step, connection);
    connection->qp = require_made(ibv_create_qp(connection->pd, &attributes), "ibv_create_qp");
    connection->gid_index = number(step, "gid", atoi(getenv("GID_INDEX") ?: "0"));
    printf("%s: QP %u\n", connection->name, connection->qp->qp_num);
    enum ibv_qp_state state = number(step, "state", IBV_QPS_INIT);
    if (state != IBV_QPS_RESET)
        move_qp(connection, state);
    post_first_receives(step, connection);
}

static struct endpoint endpoint_of(const struct object *connection) {
    if (!connection->qp)
        fail("`%s` has no QP that was made by hand", connection->name);
    /* Any first PSN will do. This one is soon to wrap. */
    struct endpoint own = {.qp = htobe32(connection->qp->qp_num), .psn = htobe32(0xfffff0)};
    require(ibv_query_gid(device(), 1, connection->gid_index, &own.gid), "ibv_query_gid");
    return own;
}

static int make_socket(const struct sockaddr *address) {
    int made = socket(address->sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    require(made < 0 ? -1 : 0, "socket");
    return made;
}

static int await_call(const struct sockaddr *address) {
    int listener = make_socket(address), on = 1;
    setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    require(bind(listener, address, size_of_address(address)), "bind");
    require(listen(listener, 1), "listen");
    await_readable(listener, "peer");
    int taken = accept(listener, NULL, NULL);
    require(taken < 0 ? -1 : 0, "accept");
    close(listener);
    return taken;
}

/* The other end may not listen yet. */
static int call(const struct sockaddr *address) {
    for (;; usleep(RECONNECT_MICROSECONDS)) {
        int calling = make_socket(address);
        if (!connect(calling, address, size_of_address(address)))
            return calling;
        if (errno != ECONNREFUSED || !time_left())
            require(-1, "connect");
        close(calling);
    }
}

void do_exchange(const struct step *step) {
    struct object *connection = subject(step);
    const struct object *region = named(step, "advertise");
    const struct value *place = given(step, "[HOST:]PORT");
    struct greeting own = {.endpoint = endpoint_of(connection)}, theirs;
    if (region)
        own.region = advertise_on(connection, region);
    int stream = *place->text ? call(look_up(place)) : await_call(look_up(place));
    require(send(stream, &own, sizeof own, MSG_NOSIGNAL) < 0 ? -1 : 0, "send");
    await_readable(stream, "answer");
    if (recv(stream, &theirs, sizeof theirs, MSG_WAITALL) != sizeof theirs)
        fail("the other end has closed before it has named its QP");
    close(stream);
    connection->peer = theirs.endpoint;
    connection->remote = theirs.region;
}

void do_ready(const struct step *step) {
    struct object *connection = subject(step);
    struct endpoint own = endpoint_of(connection);
    if (given(step, "PEER"))
        connection->peer = endpoint_of(named(step, "PEER"));
    if (!connection->peer.qp)
        fail("it needs an `exchange` before it, or a QP of this script as its peer");
    struct ibv_port_attr port;
    require(ibv_query_port(device(), 1, &port), "ibv_query_port");
    struct ibv_qp_attr attributes = {
        .qp_state = IBV_QPS_RTR,
        .ah_attr = {.is_global = 1,
                    .port_num = 1,
                    .grh = {.dgid = connection->peer.gid,
                            .sgid_index = connection->gid_index,
                            .hop_limit = HOP_LIMIT}},
        .path_mtu = number(step, "mtu", port.active_mtu),
        .dest_qp_num = be32toh(connection->peer.qp),
        .rq_psn = be32toh(connection->peer.psn),
        .sq_psn = be32toh(own.psn),
        .max_dest_rd_atomic = number(step, "ird", DEFAULT_READS),
        .max_rd_atomic = number(step, "ord", DEFAULT_READS),
        .retry_cnt = number(step, "retries", MOST_RETRIES),
        .rnr_retry = number(step, "rnr-retries", MOST_RETRIES),
        .min_rnr_timer = RNR_TIMER,
        .timeout = ACK_TIMEOUT,
    };
    int to_receive = IBV_QP_STATE, to_send = IBV_QP_STATE | IBV_QP_SQ_PSN;
    if (connection->qp->qp_type == IBV_QPT_UD) {
        connection->path =
            require_made(ibv_create_ah(connection->pd, &attributes.ah_attr), "ibv_create_ah");
    } else {
        to_receive |= IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                      IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
        to_send |= IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
    }
    require(ibv_modify_qp(connection->qp, &attributes, to_receive), "ibv_modify_qp");
    attributes.qp_state = IBV_QPS_RTS;
    require(ibv_modify_qp(connection->qp, &attributes, to_send), "ibv_modify_qp");
}
