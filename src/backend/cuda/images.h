/* The compiled kernels: a fat binary for each file of kernels/, and then NULL. The build makes the
 * list. */
#pragma once

extern const void *const cuda_images[];
