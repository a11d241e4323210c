/* What the words of a step stand for: numbers, durations, choices and names. */
#include "verbs.h"
#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define LETTERS_AND_DIGITS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"

/* A list of these ends with a null word. */
struct choice {
    const char *word;
    uint64_t number;
};

static const struct choice KINDS[] = {
    {"connection", CONNECTION},
    {"listener", LISTENER},
    {"CQ", CQ},
    {"SRQ", SRQ},
    {"window", WINDOW},
    {"PD", PD},
    {"region", REGION},
    {NULL},
};
static const struct choice CM_EVENTS[] = {
    {"ADDR_ERROR", RDMA_CM_EVENT_ADDR_ERROR},
    {"ROUTE_ERROR", RDMA_CM_EVENT_ROUTE_ERROR},
    {"CONNECT_REQUEST", RDMA_CM_EVENT_CONNECT_REQUEST},
    {"CONNECT_RESPONSE", RDMA_CM_EVENT_CONNECT_RESPONSE},
    {"CONNECT_ERROR", RDMA_CM_EVENT_CONNECT_ERROR},
    {"UNREACHABLE", RDMA_CM_EVENT_UNREACHABLE},
    {"REJECTED", RDMA_CM_EVENT_REJECTED},
    {"ESTABLISHED", RDMA_CM_EVENT_ESTABLISHED},
    {"DISCONNECTED", RDMA_CM_EVENT_DISCONNECTED},
    {"DEVICE_REMOVAL", RDMA_CM_EVENT_DEVICE_REMOVAL},
    {"MULTICAST_JOIN", RDMA_CM_EVENT_MULTICAST_JOIN},
    {"MULTICAST_ERROR", RDMA_CM_EVENT_MULTICAST_ERROR},
    {"ADDR_CHANGE", RDMA_CM_EVENT_ADDR_CHANGE},
    {"TIMEWAIT_EXIT", RDMA_CM_EVENT_TIMEWAIT_EXIT},
    {NULL},
};
static const struct choice ASYNC_EVENTS[] = {
    {"CQ_ERR", IBV_EVENT_CQ_ERR},
    {"QP_FATAL", IBV_EVENT_QP_FATAL},
    {"QP_REQ_ERR", IBV_EVENT_QP_REQ_ERR},
    {"QP_ACCESS_ERR", IBV_EVENT_QP_ACCESS_ERR},
    {"COMM_EST", IBV_EVENT_COMM_EST},
    {"SQ_DRAINED", IBV_EVENT_SQ_DRAINED},
    {"QP_LAST_WQE_REACHED", IBV_EVENT_QP_LAST_WQE_REACHED},
    {"SRQ_ERR", IBV_EVENT_SRQ_ERR},
    {"SRQ_LIMIT_REACHED", IBV_EVENT_SRQ_LIMIT_REACHED},
    {"DEVICE_FATAL", IBV_EVENT_DEVICE_FATAL},
    {"PORT_ACTIVE", IBV_EVENT_PORT_ACTIVE},
    {"PORT_ERR", IBV_EVENT_PORT_ERR},
    {"GID_CHANGE", IBV_EVENT_GID_CHANGE},
    {NULL},
};
static const struct choice STATES[] = {
    {"reset", IBV_QPS_RESET}, {"init", IBV_QPS_INIT}, {"rtr", IBV_QPS_RTR},   {"rts", IBV_QPS_RTS},
    {"sqd", IBV_QPS_SQD},     {"sqe", IBV_QPS_SQE},   {"error", IBV_QPS_ERR}, {NULL},
};
static const struct choice RIGHTS[] = {
    {"none", 0},
    {"local-write", IBV_ACCESS_LOCAL_WRITE},
    {"remote-read", IBV_ACCESS_REMOTE_READ},
    {"remote-write", IBV_ACCESS_REMOTE_WRITE},
    {"bind", IBV_ACCESS_MW_BIND},
    {NULL},
};
static const struct choice ALLOWANCES[] = {{"flushed", ALLOW_FLUSHED}, {"any", ALLOW_ANY}, {NULL}};
static const struct choice MTUS[] = {{"256", IBV_MTU_256},   {"512", IBV_MTU_512},
                                     {"1024", IBV_MTU_1024}, {"2048", IBV_MTU_2048},
                                     {"4096", IBV_MTU_4096}, {NULL}};
static const struct choice SIZE_UNITS[] = {{"", 1}, {"K", 1 << 10}, {"M", 1 << 20}, {NULL}};
static const struct choice TIME_UNITS[] = {{"ms", 1}, {"s", 1000}, {"m", 60000}, {NULL}};

enum type { TEXT, FLAG, NUMBER, NUMBER_OR_ALL, DURATION, CHOICE, CHOICES, NAME, PORT, PEER, MARK };
enum { MAX_SIZE = 1 << 30, MAX_COUNT = 1 << 20, MAX_MILLISECONDS = 24 * 3600 * 1000 };

/* Those that are not listed are text. */
static const struct parameter {
    const char *name;
    enum type type;
    /* The largest number, or the kinds that a name may have. */
    uint64_t bound;
    const struct choice *choices;
} PARAMETERS[] = {
    {"CONNECTION", NAME, CONNECTION},
    {"LISTENER", NAME, LISTENER},
    {"CQ", NAME, CQ},
    {"SRQ", NAME, SRQ},
    {"PD", NAME, PD},
    {"REGION", NAME, REGION},
    {"WINDOW", NAME, WINDOW},
    {"PEER", NAME, CONNECTION},
    {"CONNECTION|LISTENER", NAME, CONNECTION | LISTENER},
    {"CONNECTION|SRQ", NAME, CONNECTION | SRQ},
    {"CONNECTION|CQ", NAME, CONNECTION | CQ},
    {"CONNECTION|CQ|SRQ|REGION", NAME, CONNECTION | CQ | SRQ | REGION},
    {"REGION|WINDOW", NAME, REGION | WINDOW},
    {"NAME", NAME, ANY_KIND},
    {"[HOST:]PORT", PORT},
    {"HOST:PORT", PEER},
    {"MARK", MARK},
    {"COUNT", NUMBER_OR_ALL, MAX_COUNT},
    {"DURATION", DURATION, MAX_MILLISECONDS},
    {"EVENT", CHOICE, 0, CM_EVENTS},
    {"ASYNC-EVENT", CHOICE, 0, ASYNC_EVENTS},
    {"access", CHOICES, 0, RIGHTS},
    {"ack-timeout", NUMBER, 31},
    {"advertise", NAME, REGION},
    {"allow", CHOICE, 0, ALLOWANCES},
    {"at", NUMBER, UINT64_MAX},
    {"backlog", NUMBER, MAX_COUNT},
    {"count", NUMBER, MAX_COUNT},
    {"cq", NAME, CQ},
    {"datagram", FLAG},
    {"fence", FLAG},
    {"from", PEER},
    {"gid", NUMBER, UINT8_MAX},
    {"global-key", FLAG},
    {"immediate", NUMBER, UINT32_MAX},
    {"inline", FLAG},
    {"inline-size", NUMBER, MAX_SIZE},
    {"invalidate", NUMBER, UINT32_MAX},
    {"ird", NUMBER, UINT8_MAX},
    {"key", NUMBER, UINT32_MAX},
    {"limit", NUMBER, MAX_COUNT},
    {"mtu", CHOICE, 0, MTUS},
    {"nowait", FLAG},
    {"offset", NUMBER, MAX_SIZE},
    {"ord", NUMBER, UINT8_MAX},
    {"pattern", FLAG},
    {"pd", NAME, PD},
    {"qkey", NUMBER, UINT32_MAX},
    {"quiet", FLAG},
    {"receives", NUMBER, MAX_COUNT},
    {"recv-cq", NAME, CQ},
    {"region", NAME, REGION},
    {"remote", NAME, REGION},
    {"reuse", FLAG},
    {"retries", NUMBER, MOST_RETRIES},
    {"rnr-retries", NUMBER, MOST_RETRIES},
    {"rq-size", NUMBER, MAX_COUNT},
    {"sges", NUMBER, MOST_PIECES},
    {"signal", NUMBER, MAX_COUNT},
    {"size", NUMBER, MAX_SIZE},
    {"solicited", FLAG},
    {"sq-size", NUMBER, MAX_COUNT},
    {"srq", NAME, SRQ},
    {"state", CHOICE, 0, STATES},
    {"tos", NUMBER, UINT8_MAX},
    {"type", NUMBER, 2},
    {"within", DURATION, MAX_MILLISECONDS},
};

struct object *objects;

static const struct parameter *find_parameter(const char *name) {
    static const struct parameter text = {"", TEXT};
    for (size_t index = 0; index < COUNT_OF(PARAMETERS); index++)
        if (!strcmp(PARAMETERS[index].name, name))
            return &PARAMETERS[index];
    return &text;
}

bool is_flag(const char *parameter) { return find_parameter(parameter)->type == FLAG; }

static int plain(char letter) { return letter == '_' ? '-' : tolower((unsigned char)letter); }

/* As in a scenario, letter case does not count and `_` is `-`. */
bool is_same_word(const char *one, const char *other) {
    while (*one && plain(*one) == plain(*other))
        one++, other++;
    return !*one && !*other;
}

static const struct choice *find_choice(const struct choice *choices, const char *word) {
    for (; choices->word; choices++)
        if (is_same_word(choices->word, word))
            return choices;
    return NULL;
}

static const char *word_for(const struct choice *choices, uint64_t number, const char *otherwise) {
    for (; choices->word; choices++)
        if (choices->number == number)
            return choices->word;
    return otherwise;
}

const char *cm_event_name(enum rdma_cm_event_type type) {
    return word_for(CM_EVENTS, type, rdma_event_str(type));
}

const char *async_event_name(enum ibv_event_type type) {
    return word_for(ASYNC_EVENTS, type, ibv_event_type_str(type));
}

const char *state_name(enum ibv_qp_state state) { return word_for(STATES, state, "unknown"); }

static uint64_t choose(const struct parameter *parameter, const char *word) {
    const struct choice *choice = find_choice(parameter->choices, word);
    if (choice)
        return choice->number;
    char list[512] = "";
    for (choice = parameter->choices; choice->word; choice++)
        strcat(strcat(list, *list ? ", " : ""), choice->word);
    fail("`%s` is no choice for `%s`, which takes %s", word, parameter->name, list);
}

static uint64_t choose_several(const struct parameter *parameter, const char *words) {
    uint64_t bits = 0;
    for (char *rest = require_made(strdup(words), "strdup"); rest;)
        bits |= choose(parameter, strsep(&rest, ","));
    return bits;
}

/* Returns false unless `text` is a number with one of `units`, and at most `most`. */
static bool read_number(const char *text, const struct choice *units, uint64_t most,
                        uint64_t *number) {
    char *end;
    errno = 0;
    *number = strtoull(text, &end, strncasecmp(text, "0x", 2) ? 10 : 16);
    const struct choice *unit = find_choice(units, end);
    if (!isdigit((unsigned char)*text) || errno || !unit || *number > most / unit->number)
        return false;
    *number *= unit->number;
    return true;
}

/* Leaves the host in `text`, without an IPv6 address's brackets, and the port in `number`. */
static void read_endpoint(struct value *value, bool needs_host) {
    const char *colon = strrchr(value->text, ':');
    if ((needs_host && (!colon || colon == value->text)) ||
        !read_number(colon ? colon + 1 : value->text, SIZE_UNITS, UINT16_MAX, &value->number))
        fail("`%s` is no host and port, such as server:7174 or [2001:db8::1]:7174", value->text);
    size_t length = colon ? colon - value->text : 0;
    int brackets = length >= 2 && value->text[0] == '[' && colon[-1] == ']';
    value->text = require_made(strndup(value->text + brackets, length - 2 * brackets), "strndup");
}

static void check_name(const struct value *value) {
    if (!isalnum((unsigned char)*value->text) ||
        strspn(value->text, LETTERS_AND_DIGITS "._-") != value->length)
        fail("`%s` cannot be a name: use letters, digits and ._-", value->text);
}

static struct object *find_object(const struct value *value, enum kind kinds, enum kind makes) {
    check_name(value);
    struct object *object = objects;
    while (object && strcmp(object->name, value->text))
        object = object->next;
    if (!object && !makes)
        fail("no earlier step makes `%s`", value->text);
    if (!object) {
        object = allocate(sizeof *object);
        *object = (struct object){.next = objects, .name = value->text, .kind = makes};
        objects = object;
    }
    if (!(object->kind & kinds))
        fail("`%s` is a %s, which does not do for %s", object->name,
             word_for(KINDS, object->kind, ""), value->parameter);
    return object;
}

void interpret(struct value *value, enum kind makes) {
    const struct parameter *parameter = find_parameter(value->parameter);
    enum type type = parameter->type;
    if (type == NUMBER_OR_ALL && is_same_word(value->text, "all")) {
        value->number = ALL;
    } else if (type == NUMBER || type == NUMBER_OR_ALL) {
        if (!read_number(value->text, SIZE_UNITS, parameter->bound, &value->number))
            fail("`%s` takes a number from 0 to %" PRIu64 ", and not `%s`", parameter->name,
                 parameter->bound, value->text);
    } else if (type == DURATION) {
        if (!read_number(value->text, TIME_UNITS, parameter->bound, &value->number))
            fail("`%s` is no duration of up to a day, such as 500ms, 3s or 2m", value->text);
    } else if (type == CHOICE) {
        value->number = choose(parameter, value->text);
    } else if (type == CHOICES) {
        value->number = choose_several(parameter, value->text);
    } else if (type == NAME) {
        value->object = find_object(value, parameter->bound, makes);
    } else if (type == PORT || type == PEER) {
        read_endpoint(value, type == PEER);
    } else if (type == MARK) {
        check_name(value);
    }
}

const struct value *given(const struct step *step, const char *parameter) {
    for (int index = 0; index < step->count; index++)
        if (!strcmp(step->values[index].parameter, parameter))
            return &step->values[index];
    return NULL;
}

uint64_t number(const struct step *step, const char *parameter, uint64_t otherwise) {
    const struct value *value = given(step, parameter);
    return value ? value->number : otherwise;
}

bool exists(const struct object *object) {
    return object->id || object->cq || object->srq || object->pd || object->region ||
           object->window;
}

struct object *named(const struct step *step, const char *parameter) {
    const struct value *value = given(step, parameter);
    if (value && !exists(value->object))
        fail("`%s` has been destroyed, or could not be made", value->text);
    return value ? value->object : NULL;
}

struct object *subject(const struct step *step) {
    return named(step, step->values[0].parameter);
}

void print_bytes(const void *bytes, size_t length, size_t most) {
    const unsigned char *text = bytes;
    printf("%zu bytes", length);
    while (length && !text[length - 1])
        length--;
    if (!length)
        return;
    fputs(" \"", stdout);
    for (size_t at = 0; at < length && at < most; at++) {
        if (text[at] < ' ' || text[at] > '~')
            printf("\\x%02x", text[at]);
        else
            printf("%s%c", strchr("\"\\", text[at]) ? "\\" : "", text[at]);
    }
    fputs(length > most ? "\"..." : "\"", stdout);
}
