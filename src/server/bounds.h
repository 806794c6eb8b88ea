/* What one client may ask of the server. docs/api.md states these. */
#pragma once

enum {
    MAX_HEADERS_SIZE = 64 << 10,

    /* A prompt of a million tokens takes about half of this, as text or as ids. */
    MAX_BODY_SIZE = 16 << 20,

    /* evhttp shows a request only once it has all of it, and refuses in HTML. Up to this size it
     * lets a body through, so that one somewhat too large is refused in JSON. */
    MAX_BUFFERED_BODY_SIZE = 2 * MAX_BODY_SIZE,

    /* A connection with more than this received and not yet understood is closed. */
    MAX_BUFFERED_INPUT_SIZE = MAX_BUFFERED_BODY_SIZE + MAX_HEADERS_SIZE,

    /* Of all the bodies that wait for a worker. */
    MAX_QUEUED_BODIES_SIZE = 16 * MAX_BODY_SIZE,

    /* While a client has this much of its stream unread, no more is written for it. */
    MAX_UNSENT_SIZE = 64 << 10,

    /* A connection is closed when it is the client's turn to send or to read, and it has done
     * neither for so long. This is above the minute for which load balancers keep one idle. */
    SILENCE_SECONDS = 75,
};
