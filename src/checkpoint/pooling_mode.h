/* The ways in which a sequence's rows become one. */
#pragma once

/* In the order in which the older files of sentence-transformers join them. */
enum pooling_mode {
    POOL_FIRST,
    POOL_MAX,
    POOL_MEAN,
    POOL_ROOT_MEAN,     /* the sum, over the square root of the count */
    POOL_WEIGHTED_MEAN, /* by position, from 1 */
    POOL_LAST,
    POOLING_MODES,
};
