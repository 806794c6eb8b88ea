/* The allocators of the libraries that take one for the whole process. */
#pragma once

/* Makes them end the program when the heap refuses, as base/memory.h does. Left to themselves they
 * report it in ways that look like bad input, or drop a part of a message. To be called first. */
void allocators_install(void);
