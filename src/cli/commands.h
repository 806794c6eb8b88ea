/* The subcommands. Each takes the arguments that follow its name, and returns the exit status. */
#pragma once

int command_serve(int argc, char **argv);
int command_chat(int argc, char **argv);
int command_run_batch(int argc, char **argv);
int command_bench_serve(int argc, char **argv);
int command_bench_throughput(int argc, char **argv);
int command_bench_latency(int argc, char **argv);
int command_bench_limits(int argc, char **argv);
