/* The rules of a view: whether each one holds, and making it hold. */
#pragma once

#include "stage_two/view.h"

enum state {
    HELD,
    ABSENT, /* nothing is at its path */
    LOOSE,  /* something is, and the rule is not on it */
};

bool is_rule(const struct record *record);

/* A pin cannot be seen in the view, so `pinned` remembers what the rule has put its pin on. */
enum state inspect(const struct view *view, const struct record *rule, const struct identity *pinned);

/* Puts a rule on whatever its path leads to now, after making a placeholder if nothing is there.
 * A mask that comes `late` is a plain blank, since its grants have gone. Fails with -1. */
int enforce(const struct view *view, const struct record *rule, struct identity *pinned,
            bool late);

/* False if the rule's path, with the case of one name changed, leads past the rule. */
bool holds_in_any_case(const struct view *view, const struct record *rule);
