/* Loads the certificate, its key, and the authorities that clients are checked against. */
#include "server/tls.h"

#include <openssl/err.h>
#include <string.h>

enum {
    CERTIFICATE_OPTIONAL = 1,
    CERTIFICATE_REQUIRED = 2,
};

bool tls_wanted(const struct tls_options *options)
{
    return options->certificate_file || options->key_file || options->authorities_file ||
           options->client_certificates || options->ciphers;
}

/* The first of OpenSSL's errors is the cause; the rest only pass it up. */
static bool fail(struct error *error, const char *flag, const char *value, const char *expected)
{
    const unsigned long cause = ERR_get_error();
    ERR_clear_error();
    if (ERR_SYSTEM_ERROR(cause))
        return error_fail(error, ERROR_SYSTEM, "--%s %s: %s", flag, value,
                          strerror(ERR_GET_REASON(cause)));

    const char *reason = ERR_reason_error_string(cause);
    return error_fail(error, ERROR_INVALID, "--%s %s: expected %s (%s)", flag, value, expected,
                      reason ? reason : "unknown fault");
}

/* OpenSSL would otherwise ask at the terminal. */
static int give_no_password(char *password, int capacity, int writing, void *unused)
{
    return -1;
}

static bool load_identity(SSL_CTX *tls, const struct tls_options *options, struct error *error)
{
    const char *certificate = options->certificate_file;
    if (!certificate)
        return error_fail(error, ERROR_INVALID, "the other --ssl flags need --ssl-certfile");
    if (SSL_CTX_use_certificate_chain_file(tls, certificate) != 1)
        return fail(error, "ssl-certfile", certificate, "a PEM certificate");

    const char *key = options->key_file ? options->key_file : certificate;
    SSL_CTX_set_default_passwd_cb(tls, give_no_password);
    if (SSL_CTX_use_PrivateKey_file(tls, key, SSL_FILETYPE_PEM) == 1 &&
        SSL_CTX_check_private_key(tls) == 1)
        return true;
    if (!options->key_file)
        return fail(error, "ssl-certfile", key, "the key too, since there is no --ssl-keyfile");
    return fail(error, "ssl-keyfile", key, "the certificate's key, in PEM and with no password");
}

static bool load_authorities(SSL_CTX *tls, const struct tls_options *options, struct error *error)
{
    const char *file = options->authorities_file;
    if (file && SSL_CTX_load_verify_file(tls, file) != 1)
        return fail(error, "ssl-ca-certs", file, "PEM certificates");
    if (options->client_certificates < CERTIFICATE_OPTIONAL)
        return true;
    if (!file)
        return error_fail(error, ERROR_INVALID, "--ssl-cert-reqs needs --ssl-ca-certs");

    const bool required = options->client_certificates == CERTIFICATE_REQUIRED;
    SSL_CTX_set_verify(tls, SSL_VERIFY_PEER | (required ? SSL_VERIFY_FAIL_IF_NO_PEER_CERT : 0),
                       NULL);

    /* Without a name here, a checked client that resumes its session is turned away. */
    static const unsigned char name[] = "samewise";
    SSL_CTX_set_session_id_context(tls, name, sizeof name);
    return true;
}

static bool choose_ciphers(SSL_CTX *tls, const char *ciphers, struct error *error)
{
    return !ciphers || SSL_CTX_set_cipher_list(tls, ciphers) == 1 ||
           fail(error, "ssl-ciphers", ciphers, "OpenSSL's names for ciphers of TLS 1.2");
}

SSL_CTX *tls_create(const struct tls_options *options, struct error *error)
{
    SSL_CTX *tls = SSL_CTX_new(TLS_server_method());
    if (!tls) {
        error_set(error, ERROR_SYSTEM, "cannot set up TLS");
        return NULL;
    }
    SSL_CTX_set_min_proto_version(tls, TLS1_2_VERSION);
    SSL_CTX_set_options(tls, SSL_OP_NO_RENEGOTIATION);
    SSL_CTX_set_mode(tls, SSL_MODE_RELEASE_BUFFERS); /* 34 KiB for each idle connection */

    if (load_identity(tls, options, error) && load_authorities(tls, options, error) &&
        choose_ciphers(tls, options->ciphers, error))
        return tls;
    SSL_CTX_free(tls);
    return NULL;
}
