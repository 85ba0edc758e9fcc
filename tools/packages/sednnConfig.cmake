# Defines sednn::sednn, the C++20 interface, with the Abseil that its headers use,
# and sednn::cudnn_frontend, for <cudnn_frontend.h>.
if(TARGET sednn::sednn)
  return()
endif()
get_filename_component(_sednn_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
set(_sednn_abseil "@abseil")
list(TRANSFORM _sednn_abseil PREPEND "${_sednn_prefix}/lib/sednn/")

add_library(sednn::sednn SHARED IMPORTED)
add_library(sednn::cudnn_frontend SHARED IMPORTED)
set_target_properties(sednn::sednn sednn::cudnn_frontend PROPERTIES
  IMPORTED_LOCATION "${_sednn_prefix}/lib/libsednn.so.@version"
  IMPORTED_SONAME "libsednn.so.@series")
set_target_properties(sednn::cudnn_frontend PROPERTIES
  INTERFACE_COMPILE_FEATURES cxx_std_17
  INTERFACE_INCLUDE_DIRECTORIES "${_sednn_prefix}/include/sednn/frontend")
set_target_properties(sednn::sednn PROPERTIES
  INTERFACE_COMPILE_DEFINITIONS "@definitions"
  INTERFACE_COMPILE_FEATURES cxx_std_20
  INTERFACE_INCLUDE_DIRECTORIES "${_sednn_prefix}/include;${_sednn_prefix}/include/sednn/third_party"
  INTERFACE_LINK_LIBRARIES "${_sednn_abseil}")

unset(_sednn_abseil)
unset(_sednn_prefix)
