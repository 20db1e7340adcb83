include(GNUInstallDirs)

install(TARGETS moraine)
install(FILES README.md CHANGELOG.md LICENSE TYPE DOC)
install(DIRECTORY docs TYPE DOC)
install(FILES packaging/moraine.service DESTINATION ${CMAKE_INSTALL_DOCDIR}/examples)
# Where Debian looks for a licence.
install(FILES LICENSE TYPE DOC RENAME copyright)
# The page has that library inside it.
install(FILES /usr/share/doc/libjs-markdown-it/copyright TYPE DOC RENAME copyright.markdown-it OPTIONAL)

set(CPACK_GENERATOR DEB)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_CONTACT "The moraine project" CACHE STRING "The Maintainer of the Debian package")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "inference server for mixture-of-experts and dense language models")
set(CPACK_PACKAGE_DESCRIPTION "It loads checkpoints as they are published, serves OpenAI's and Anthropic's
APIs, and gives the same request the same bits under any load.")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
# What the linker does not see: mpirun starts the ranks, and downloads check certificates.
set(CPACK_DEBIAN_PACKAGE_DEPENDS "ca-certificates, openmpi-bin")
include(CPack)
