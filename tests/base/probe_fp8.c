/* Reads float32 numbers. For each it writes its FP8 code, and that code's value, as float32. */
#include <stdio.h>

#include "base/coding.h"

int main(void)
{
    for (float number; fread(&number, sizeof number, 1, stdin) == 1;) {
        const uint8_t code = float_to_fp8(number);
        const float answer[] = {code, float_from_fp8(code)};
        fwrite(answer, sizeof answer, 1, stdout);
    }
    return 0;
}
