/* Steps of the connection manager. */
#include "verbs.h"
#include <errno.h>

enum { DEFAULT_BACKLOG = 64, RESOLVE_MILLISECONDS = 5000 };

static void set_option(const struct object *owner, int name, void *value, size_t size) {
    require(rdma_set_option(owner->id, RDMA_OPTION_ID, name, value, size), "rdma_set_option");
}

void make_id(const struct step *step, struct object *owner) {
    enum rdma_port_space space =
        given(step, "datagram") || owner->group ? RDMA_PS_UDP : RDMA_PS_TCP;
    if (space == RDMA_PS_UDP && is_iwarp())
        fail("iWARP has no datagrams");
    require(rdma_create_id(event_channel(), &owner->id, owner, space), "rdma_create_id");
    if (given(step, "tos"))
        set_option(owner, RDMA_OPTION_ID_TOS, &(uint8_t){number(step, "tos", 0)}, 1);
    if (given(step, "ack-timeout"))
        set_option(owner, RDMA_OPTION_ID_ACK_TIMEOUT, &(uint8_t){number(step, "ack-timeout", 0)},
                   1);
    if (given(step, "reuse"))
        set_option(owner, RDMA_OPTION_ID_REUSEADDR, &(int){1}, sizeof(int));
}

void destroy_id(struct object *owner) {
    drop_events(owner);
    require(rdma_destroy_id(owner->id), "rdma_destroy_id");
    owner->id = NULL;
}

void make_qp(const struct step *step, struct object *connection) {
    struct ibv_qp_init_attr attributes = describe_qp(step, connection);
    if (connection->id->ps == RDMA_PS_UDP)
        attributes.qp_type = IBV_QPT_UD;
    require(rdma_create_qp(connection->id, connection->pd, &attributes), "rdma_create_qp");
    post_first_receives(step, connection);
}

/* For a step that goes on with a connection whose QP an earlier one has made. */
static struct object *prepared(const struct step *step, const char *place) {
    const char *options[] = {"pd",      "cq",       "recv-cq",     "srq",         "sq-size",
                             "rq-size", "receives", "inline-size", "from",        "sges",
                             "pattern", "tos",      "reuse",       "ack-timeout", "datagram"};
    for (size_t index = 0; index < COUNT_OF(options); index++)
        if (given(step, options[index]))
            fail("`%s=` belongs to the step that has the %s", options[index], place);
    if (!step->values[0].object->id)
        fail("it needs a %s, as no earlier step has given it one", place);
    return subject(step);
}

/* What this side tells the other. The private data may lie in `room`. */
static struct rdma_conn_param make_offer(const struct step *step, struct advertisement *room) {
    const struct value *data = given(step, "data");
    const struct object *region = named(step, "advertise");
    struct rdma_conn_param offer = {
        .initiator_depth = number(step, "ord", DEFAULT_READS),
        .responder_resources = number(step, "ird", DEFAULT_READS),
        .retry_count = number(step, "retries", MOST_RETRIES),
        .rnr_retry_count = number(step, "rnr-retries", MOST_RETRIES),
    };
    if (data && region)
        fail("the private data is either `data=` or `advertise=`");
    if (data && data->length > UINT8_MAX)
        fail("librdmacm takes at most %d bytes of private data", UINT8_MAX);
    if (data) {
        offer.private_data = data->text;
        offer.private_data_len = data->length;
    } else if (region) {
        *room = advertise_on(step->values[0].object, region);
        offer.private_data = room;
        offer.private_data_len = sizeof *room;
    }
    return offer;
}

void do_listen(const struct step *step) {
    struct object *listener = fresh(step);
    struct sockaddr *address = look_up(given(step, "[HOST:]PORT"));
    make_id(step, listener);
    require(rdma_bind_addr(listener->id, address), "rdma_bind_addr");
    require(rdma_listen(listener->id, number(step, "backlog", DEFAULT_BACKLOG)), "rdma_listen");
}

void do_resolve(const struct step *step) {
    struct object *connection = fresh(step);
    struct sockaddr *from = given(step, "from") ? look_up(given(step, "from")) : NULL;
    struct sockaddr *to = look_up(given(step, "HOST:PORT"));
    make_id(step, connection);
    require(rdma_resolve_addr(connection->id, from, to, RESOLVE_MILLISECONDS), "rdma_resolve_addr");
    expect_event(connection, RDMA_CM_EVENT_ADDR_RESOLVED);
    require(rdma_resolve_route(connection->id, RESOLVE_MILLISECONDS), "rdma_resolve_route");
    expect_event(connection, RDMA_CM_EVENT_ROUTE_RESOLVED);
    make_qp(step, connection);
}

void do_connect(const struct step *step) {
    struct advertisement room;
    struct rdma_conn_param offer = make_offer(step, &room);
    bool is_new = given(step, "HOST:PORT");
    if (is_new)
        do_resolve(step);
    struct object *connection = is_new ? subject(step) : prepared(step, "HOST:PORT");
    connection->history.is_active = true;
    require(rdma_connect(connection->id, &offer), "rdma_connect");
    connection->history.answer_due = milliseconds() + ANSWER_WITHIN;
    if (!given(step, "nowait"))
        expect_event(connection, RDMA_CM_EVENT_ESTABLISHED);
}

/* Waits for a request to the step's listener, and gives it the step's name. */
static struct object *take_request(const struct step *step) {
    struct object *connection = fresh(step);
    struct event event = expect_event(named(step, "LISTENER"), RDMA_CM_EVENT_CONNECT_REQUEST);
    connection->id = event.id;
    connection->id->context = connection;
    connection->remote = event.remote;
    connection->asked_ord = event.ord;
    claim_events(connection);
    return connection;
}

void do_request(const struct step *step) { make_qp(step, take_request(step)); }

void do_accept(const struct step *step) {
    struct advertisement room;
    struct rdma_conn_param offer = make_offer(step, &room);
    bool is_new = given(step, "LISTENER");
    if (is_new)
        do_request(step);
    struct object *connection = is_new ? subject(step) : prepared(step, "LISTENER");
    /* A request of MPA revision 1 names no numbers, and a driver then gives 0 or its most. */
    if (!given(step, "ord") && connection->asked_ord && connection->asked_ord < DEFAULT_READS)
        offer.initiator_depth = connection->asked_ord;
    require(UNLOCKED(rdma_accept(connection->id, &offer)), "rdma_accept");
    /* Nothing confirms the answer to a request for datagrams. */
    if (!given(step, "nowait") && !is_datagram(connection))
        expect_event(connection, RDMA_CM_EVENT_ESTABLISHED);
}

void do_reject(const struct step *step) {
    struct advertisement room;
    struct rdma_conn_param offer = make_offer(step, &room);
    struct object *connection =
        given(step, "LISTENER") ? take_request(step) : prepared(step, "LISTENER");
    require(rdma_reject(connection->id, offer.private_data, offer.private_data_len), "rdma_reject");
}

/* The step's subject, which the connection manager must know. */
static struct object *managed(const struct step *step) {
    if (!subject(step)->id)
        fail("it was made by hand, and has no connection manager");
    return subject(step);
}

void do_disconnect(const struct step *step) {
    struct object *connection = managed(step);
    connection->history.knows_of_error = true;
    int error = UNLOCKED(rdma_disconnect(connection->id));
    /* librdmacm first moves the QP to SQD, which a driver refuses once the peer has closed. */
    if (error && !(errno == EINVAL && connection->was_established))
        require(-1, "rdma_disconnect");
    if (!error && !is_iwarp())
        note_end(connection);
    if (!given(step, "nowait") && !connection->has_ended)
        expect_event(connection, RDMA_CM_EVENT_DISCONNECTED);
}

void do_event(const struct step *step) {
    if (given(step, "EVENT"))
        expect_event(managed(step), number(step, "EVENT", 0));
    else
        next_event(managed(step));
}

void do_notify(const struct step *step) {
    require(rdma_notify(managed(step)->id, IBV_EVENT_COMM_EST), "rdma_notify");
}

void do_migrate(const struct step *step) {
    struct rdma_cm_id *id = managed(step)->id;
    struct rdma_event_channel *other =
        require_made(rdma_create_event_channel(), "rdma_create_event_channel");
    require(rdma_migrate_id(id, other), "rdma_migrate_id");
    require(rdma_migrate_id(id, event_channel()), "rdma_migrate_id");
    rdma_destroy_event_channel(other);
}
