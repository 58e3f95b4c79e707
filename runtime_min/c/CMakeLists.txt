cmake_minimum_required(VERSION 3.16)
project(cldnnrt VERSION 0.1.0 LANGUAGES C)

option(BUILD_SHARED_LIBS "Build a shared library" ON)
if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_C_STANDARD 99)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
if(CMAKE_C_COMPILER_ID MATCHES "GNU|Clang")
  add_compile_options(-Wall -Wextra -Wpedantic -Wshadow)
endif()

find_package(OpenCL REQUIRED)
find_package(Threads REQUIRED)
find_package(ZLIB REQUIRED)
# msgpack-c was renamed in version 6.
find_path(MSGPACK_INCLUDE_DIR msgpack.h)
find_library(MSGPACK_ARCHIVE NAMES libmsgpack-c.a libmsgpackc.a msgpack-c msgpackc)
find_library(MSGPACK_SHARED NAMES msgpack-c msgpackc)
if(NOT MSGPACK_INCLUDE_DIR OR NOT MSGPACK_SHARED)
  message(FATAL_ERROR "Could NOT find msgpack-c; install libmsgpack-dev or msgpack-devel")
endif()

set(SOURCES
  src/bundle.c src/cache.c src/describe.c src/device.c src/error.c src/inputs.c src/instance.c
  src/model.c src/plan.c src/pocl_posix.c src/program.c
  src/run.c src/selftest.c src/system_posix.c src/tensor.c src/tree.c)
add_library(cldnnrt_objects OBJECT ${SOURCES})
set_target_properties(cldnnrt_objects PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_include_directories(cldnnrt_objects PUBLIC include PRIVATE ${MSGPACK_INCLUDE_DIR})
target_link_libraries(cldnnrt_objects PUBLIC OpenCL::OpenCL Threads::Threads ZLIB::ZLIB $<$<BOOL:${UNIX}>:m>)

# A packaged archive is not always position independent, so the library uses the shared msgpack-c.
add_library(cldnnrt)
target_link_libraries(cldnnrt PRIVATE cldnnrt_objects ${MSGPACK_SHARED})
target_include_directories(cldnnrt INTERFACE include)
set_target_properties(cldnnrt PROPERTIES SOVERSION 0 PUBLIC_HEADER include/cldnnrt.h)
if(NOT BUILD_SHARED_LIBS AND CMAKE_EXECUTABLE_FORMAT STREQUAL "ELF")
  # An archive hides nothing by itself, and the internal names could clash with a program's.
  add_custom_command(TARGET cldnnrt POST_BUILD
    COMMAND ${CMAKE_LINKER} -r --whole-archive $<TARGET_FILE:cldnnrt> -o cldnnrt.o
    COMMAND ${CMAKE_OBJCOPY} --localize-hidden cldnnrt.o
    COMMAND ${CMAKE_COMMAND} -E remove $<TARGET_FILE:cldnnrt>
    COMMAND ${CMAKE_AR} rcs $<TARGET_FILE:cldnnrt> cldnnrt.o)
endif()

# One file that needs only the OpenCL loader and zlib.
add_executable(cldnn-run example/run.c)
target_link_libraries(cldnn-run PRIVATE cldnnrt_objects ${MSGPACK_ARCHIVE})
set_target_properties(cldnn-run PROPERTIES C_STANDARD 11) # for timespec_get

include(GNUInstallDirs)
install(TARGETS cldnnrt cldnn-run)
