/* The subcommands. Each takes the arguments that follow its name, and returns the exit status. */
#pragma once

#include "api/api.h"

int command_serve(int argc, char **argv);
int command_chat(int argc, char **argv);
int command_run_batch(int argc, char **argv);
int command_verify(int argc, char **argv);
int command_bench_serve(int argc, char **argv);
int command_bench_throughput(int argc, char **argv);
int command_bench_latency(int argc, char **argv);
int command_bench_limits(int argc, char **argv);
int command_rank(int argc, char **argv);

/* mpirun gives every process the same command. In all but the first, this runs a rank and exits. */
void commands_follow_if_a_rank(const struct api_options *options);
