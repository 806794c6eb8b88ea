/* Opens the input as a file that torch.save wrote, and reads its tensors. */
#include <unistd.h>

#include "checkpoint/torch_file.h"
#include "fuzz/fuzz.h"
#include "fuzz/tensors.h"

void fuzz_one(struct str input)
{
    struct arena arena = {0};
    tensor_array tensors = {0};
    struct error error = {0};
    const int descriptor =
        torch_file_open(fuzz_write("pytorch_model.bin", input), &arena, &tensors, &error);
    if (fuzz_outcome(descriptor >= 0, &error)) {
        check_tensors(&tensors, input.size);
        close(descriptor);
    }
    array_free(&tensors);
    arena_free(&arena);
}
