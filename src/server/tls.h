/* OpenSSL's settings for the server's connections. */
#pragma once

#include <openssl/ssl.h>

#include "base/error.h"
#include "server/options.h"

/* Whether any option is set. The server then speaks TLS or does not start. */
bool tls_wanted(const struct tls_options *options);

/* Errors name the flag and its file. Release with SSL_CTX_free. */
SSL_CTX *tls_create(const struct tls_options *options, struct error *error);
