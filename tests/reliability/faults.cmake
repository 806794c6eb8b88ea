# The library that the tests preload. It stands before a sanitizer's run time, so it uses none.
# At -O2 it passes calls on with a jump, so LeakSanitizer still sees which came from the loader.
add_library(faults MODULE tests/reliability/faults.c tests/reliability/faulty_calls.c)
target_compile_options(faults PRIVATE -O2 -fno-sanitize=all -U_FORTIFY_SOURCE)
target_link_options(faults PRIVATE -fno-sanitize=all)
target_link_libraries(faults ${CMAKE_DL_LIBS})
set_target_properties(faults PROPERTIES LIBRARY_OUTPUT_DIRECTORY tests)
