/* The form that a request demands of its answer, by `response_format`, `structured_outputs` or one
 * of the `guided_` fields. */
#pragma once

#include "api/fields.h"

/* Checks --structured-outputs-config. */
bool constraint_check_config(json_t *config, struct error *error);

/* Gives the rules a grammar if the request asks for one. They then hold it. */
bool constraint_settle(struct token_rules *rules, const struct api *api,
                       const struct fields *fields, struct error *error);
