# The CPU kernels are one source, compiled once for each instruction set into the library `kernels`.

# add_table(LIBRARY SOURCE PREFIX TABLE TIER FLAG...) adds TIER's kernels to LIBRARY, as the table
# PREFIX_TABLE. The two macros are for the two kinds of table.
function(add_table library source prefix table tier)
    set(name ${prefix}_${table})
    add_library(${name} OBJECT src/backend/cpu/kernels/${source})
    target_compile_definitions(${name} PRIVATE TIER_${tier} KERNELS=${name} KERNELS_NAME="${table}")
    target_compile_options(${name} PRIVATE -O3 -g1 -Wno-psabi ${ARGN})
    target_sources(${library} PRIVATE $<TARGET_OBJECTS:${name}>)
endfunction()

macro(add_tier library)
    add_table(${library} table.c kernels ${ARGN})
endmacro()

macro(add_integer_tier library)
    add_table(${library} integer_table.c integers ${ARGN})
endmacro()

add_library(kernels STATIC src/backend/cpu/kernels/tiers.c)
target_link_libraries(kernels PUBLIC m)
add_tier(kernels portable portable)
add_integer_tier(kernels portable portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
    set(avx2 -mavx2 -mfma -mf16c)
    set(avx512 ${avx2} -mavx512f -mavx512dq -mavx512bw -mavx512vl)
    add_tier(kernels avx2 avx2 ${avx2})
    add_tier(kernels avx512 avx512 ${avx512})
    add_tier(kernels avx512_bf16 avx512_bf16 ${avx512} -mavx512bf16)
    add_integer_tier(kernels avx2 avx2 ${avx2})
    add_integer_tier(kernels avx2_vnni avx2 ${avx2} -mavxvnni -DDOT_PRODUCTS)
    add_integer_tier(kernels avx512 avx512 ${avx512})
    add_integer_tier(kernels avx512_vnni avx512 ${avx512} -mavx512vnni -DDOT_PRODUCTS)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
    # Early scheduling would hoist loads until a tile's sums no longer fit in the registers.
    set(neon $<$<C_COMPILER_ID:GNU>:-fno-schedule-insns>)
    add_tier(kernels neon neon ${neon})
    add_integer_tier(kernels neon neon ${neon})
    add_integer_tier(kernels neon_dot neon ${neon} -march=armv8.2-a+dotprod -DDOT_PRODUCTS)
else()
    message(FATAL_ERROR "samewise runs on x86-64 and AArch64, not on ${CMAKE_SYSTEM_PROCESSOR}")
endif()
