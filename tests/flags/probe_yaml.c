/* Prints a YAML file as JSON, or why it cannot be read. */
#include "flags/yaml_file.h"

int main(int argc, char **argv)
{
    struct error error = {0};
    json_t *lines = json_object();
    json_t *json = yaml_read_file(argv[1], lines, &error);
    if (json)
        json_dumpf(json, stdout, 0);
    else
        fputs(error.message, stderr);
    json_decref(json);
    json_decref(lines);
    return error.kind == ERROR_NONE ? 0 : 1;
}
