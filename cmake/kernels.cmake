# The CPU kernels are one source, compiled once for each instruction set into the library `kernels`.

# add_tier(LIBRARY TABLE TIER FLAG...) adds TIER's kernels to LIBRARY, as the table kernels_TABLE.
function(add_tier library table tier)
    add_library(kernels_${table} OBJECT src/backend/cpu/kernels/table.c)
    target_compile_definitions(kernels_${table} PRIVATE
        TIER_${tier} KERNELS=kernels_${table} KERNELS_NAME="${table}")
    target_compile_options(kernels_${table} PRIVATE -O3 -g1 -Wno-psabi ${ARGN})
    target_sources(${library} PRIVATE $<TARGET_OBJECTS:kernels_${table}>)
endfunction()

add_library(kernels STATIC src/backend/cpu/kernels/tiers.c)
target_link_libraries(kernels PUBLIC m)
add_tier(kernels portable portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
    set(avx2 -mavx2 -mfma -mf16c)
    set(avx512 ${avx2} -mavx512f -mavx512dq -mavx512bw -mavx512vl)
    add_tier(kernels avx2 avx2 ${avx2})
    add_tier(kernels avx512 avx512 ${avx512})
    add_tier(kernels avx512_bf16 avx512_bf16 ${avx512} -mavx512bf16)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
    # Early scheduling would hoist loads until a tile's sums no longer fit in the registers.
    add_tier(kernels neon neon $<$<C_COMPILER_ID:GNU>:-fno-schedule-insns>)
else()
    message(FATAL_ERROR "samewise runs on x86-64 and AArch64, not on ${CMAKE_SYSTEM_PROCESSOR}")
endif()
