# `cpack` makes graphrun_VERSION_ARCH.deb. The CUDA module is a second package, so that the first
# does not depend on NVIDIA's libraries.

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The graphrun maintainers")
set(CPACK_PACKAGE_DESCRIPTION
    "The graphrun command, and the library with its headers for C++ and C.")
set(CPACK_STRIP_FILES ON)
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)

set(CPACK_DEBIAN_MAIN_PACKAGE_NAME graphrun)
set(CPACK_DEBIAN_MAIN_PACKAGE_SHLIBDEPS ON)

# NVIDIA's libraries come from many sources, under many names, so none of them is asked for.
set(CPACK_DEBIAN_CUDA_PACKAGE_NAME graphrun-cuda)
set(CPACK_DEBIAN_CUDA_PACKAGE_DEPENDS "graphrun (= ${PROJECT_VERSION})")
set(CPACK_DEBIAN_CUDA_DESCRIPTION "The CUDA module. It needs cuBLAS 13, cuDNN 9 and NCCL.")

include(CPack)
