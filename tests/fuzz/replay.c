/* fuzz_NAME FILE... gives each file to a target once. It stands in for libFuzzer, so that the tests
 * can run the targets with any compiler. */
#include <stdio.h>
#include <sys/stat.h>

#include "fuzz/fuzz.h"

int main(int argc, char **argv)
{
    for (int i = 1; i < argc; i++) {
        fprintf(stderr, "Running: %s\n", argv[i]);
        FILE *file = fopen(argv[i], "rbe");
        struct stat status;
        if (!file || fstat(fileno(file), &status) != 0) {
            perror(argv[i]);
            exit(EXIT_FAILURE);
        }

        /* With no room to spare, so that AddressSanitizer sees a read past the end. */
        uint8_t *data = memory_alloc((size_t)status.st_size, 1);
        LLVMFuzzerTestOneInput(data, fread(data, 1, (size_t)status.st_size, file));
        free(data);
        fclose(file);
    }
    return EXIT_SUCCESS;
}
