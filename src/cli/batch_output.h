/* The output file of a batch. Results that it holds already are never lost unless the user asks. */
#pragma once

#include "cli/batch_ids.h"

/* Starts with its first three fields set. */
struct batch_output {
    const char *path; /* "-" is standard output */
    bool resume;      /* keep the answers that are there, and add the rest */
    bool overwrite;   /* with neither of the two, an earlier file is moved to PATH.1, PATH.2, ... */

    int file;
    bool is_file;       /* a regular file, not a pipe, a device or standard output */
    bool remove_at_end; /* we made it, and the batch has not begun */
    bool needs_tidying; /* to resume, something must be taken out */
};

/* Checks that the output can be written and is not `input`, and changes nothing that is there. To
 * resume, it adds the earlier answers to `ids`. Close the output even if this fails. */
bool batch_output_open(struct batch_output *output, int input, struct batch_ids *ids,
                       struct error *error);

/* Makes way for the first result. */
bool batch_output_begin(struct batch_output *output, struct error *error);

/* When this returns, the line outlives the process. If it fails, a file holds none of the line. */
bool batch_output_write(struct batch_output *output, struct str line, struct error *error);

/* Waits for the disk, which may only now report that it is full. */
bool batch_output_close(struct batch_output *output, struct error *error);
