/* Cuts a script into steps and words, and gives each word its parameter. */
#include "verbs.h"
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define BLANKS " \t\r"

struct word {
    /* What stood before an `=`, or null. */
    char *option;
    char *text;
    size_t length;
    bool was_quoted;
};

/* Reads what follows a backslash. */
static char read_escape(char **text) {
    char *at = *text;
    if (*at == 'x' && isxdigit((unsigned char)at[1]) && isxdigit((unsigned char)at[2])) {
        *text += 3;
        return strtol((char[]){at[1], at[2], 0}, NULL, 16);
    }
    if (!*at || !strchr("n\\\"", *at))
        fail("after a backslash comes n, \\, \" or x with two hexadecimal digits");
    *text += 1;
    return *at == 'n' ? '\n' : *at;
}

static void read_quoted(char **text, char quote, struct word *word) {
    word->was_quoted = true;
    for (char next; (next = *(*text)++) != quote;) {
        if (!next || next == '\n')
            fail("a %c is not closed", quote);
        word->text[word->length++] = next == '\\' && quote == '"' ? read_escape(text) : next;
    }
}

/* Returns false at the step's end, and leaves what ends it. */
static bool read_word(char **text, struct word *word) {
    *text += strspn(*text, BLANKS);
    if (**text == '#')
        *text += strcspn(*text, "\n");
    if (strchr(";\n", **text))
        return false;
    *word = (struct word){.text = allocate(strcspn(*text, "\n") + 1)};
    while (!strchr(BLANKS ";\n", **text)) {
        char next = *(*text)++;
        if (next == '"' || next == '\'') {
            read_quoted(text, next, word);
        } else if (next == '=' && !word->option && !word->was_quoted) {
            word->option = word->text;
            word->text += word->length + 1;
            word->length = 0;
        } else {
            word->text[word->length++] = next;
        }
    }
    return true;
}

/* Takes the first of a list of parameters off it. Null at its end. */
static char *next_parameter(const char **list) {
    size_t length = strcspn(*list, " ");
    char *parameter = length ? require_made(strndup(*list, length), "strndup") : NULL;
    *list += length + ((*list)[length] == ' ');
    return parameter;
}

/* Takes the `?` off a place that may be left out. */
static bool take_optional(char *place) {
    char *mark = strchr(place, '?');
    if (mark)
        *mark = 0;
    return mark != NULL;
}

static char *usage(const struct verb *verb) {
    char *text;
    size_t size;
    FILE *to = require_made(open_memstream(&text, &size), "open_memstream");
    fputs(verb->name, to);
    const char *list = verb->places;
    for (char *place; (place = next_parameter(&list)); free(place))
        fprintf(to, take_optional(place) ? " [%s]" : " %s", place);
    list = verb->options;
    for (char *option; (option = next_parameter(&list)); free(option))
        fprintf(to, is_flag(option) ? " [%s]" : " [%s=]", option);
    fclose(to);
    return text;
}

void print_usage(const struct verb *verb) { puts(usage(verb)); }

static const struct verb *find_verb(const struct verb *verbs, const struct word *word) {
    for (const struct verb *verb = verbs; verb->name; verb++)
        if (!word->option && is_same_word(verb->name, word->text))
            return verb;
    fail("there is no step `%s`; `verbs --help` lists them",
         word->option ? word->option : word->text);
}

/* The option as the table spells it, or null. */
static char *find_option(const struct verb *verb, const char *name) {
    const char *list = verb->options;
    for (char *option; (option = next_parameter(&list)); free(option))
        if (is_same_word(option, name))
            return option;
    return NULL;
}

/* The parameter that a word is for. `places` are those that have no word yet. */
static const char *parameter_of(const struct step *step, const struct word *word,
                                const char **places) {
    const struct verb *verb = step->verb;
    if (word->option) {
        const char *option = find_option(verb, word->option);
        if (!option || is_flag(option))
            fail("`%s` takes no `%s=`. Its form is: %s", verb->name, word->option, usage(verb));
        return option;
    }
    const char *flag = step->count && !word->was_quoted ? find_option(verb, word->text) : NULL;
    if (flag && is_flag(flag))
        return flag;
    char *place = next_parameter(places);
    if (!place)
        fail("`%s` is a word too many. The form is: %s", word->text, usage(verb));
    take_optional(place);
    return place;
}

static void read_values(char **text, struct step *step) {
    const char *places = step->verb->places;
    for (struct word word; read_word(text, &word);) {
        /* Steps find their subject in their first value. */
        bool is_first = !step->count;
        if (is_first && word.option && *places && places[strcspn(places, " ") - 1] != '?')
            break;
        const char *parameter = parameter_of(step, &word, &places);
        if (given(step, parameter))
            fail("`%s` is given twice", parameter);
        struct value *value = &step->values[step->count++];
        *value = (struct value){.parameter = parameter, .text = word.text, .length = word.length};
        interpret(value, is_first ? step->verb->makes : 0);
    }
    char *place = next_parameter(&places);
    if (place && !take_optional(place))
        fail("`%s` lacks its %s. Its form is: %s", step->verb->name, place, usage(step->verb));
}

bool read_step(const struct verb *verbs, char **text, struct step *step) {
    struct word word;
    while (!read_word(text, &word)) {
        if (!**text)
            return false;
        current_line += *(*text)++ == '\n';
    }
    *step = (struct step){.line = current_line, .is_spawned = is_same_word(word.text, "spawn")};
    if (step->is_spawned && !read_word(text, &word))
        fail("`spawn` needs a step behind it");
    step->may_fail = is_same_word(word.text, "try");
    if (step->may_fail && !read_word(text, &word))
        fail("`try` needs a step behind it");
    step->verb = find_verb(verbs, &word);
    if (step->is_spawned && (step->verb->run == do_join || step->verb->run == do_finish))
        fail("`%s` waits for all that is spawned, and so cannot be", step->verb->name);
    read_values(text, step);
    check_side(step);
    return true;
}
