find_package(CURL 7.85 REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)

add_library(bd_checkpoint STATIC
  checkpoint.c classifier.c description.c family.c folder.c names.c random_model.c sentence_model.c
  pickle.c safetensors.c tensor_file.c torch_file.c zip.c
  hub.c hub_cache.c hub_client.c hub_digest.c hub_settings.c hub_snapshot.c)
target_link_libraries(bd_checkpoint PUBLIC bd_text bd_base PRIVATE CURL::libcurl OpenSSL::Crypto)
