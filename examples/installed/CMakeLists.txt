cmake_minimum_required(VERSION 3.16)
project(client CXX)

find_package(sednn 0.1 REQUIRED)

add_executable(client client.cc)
target_link_libraries(client sednn::sednn)

add_executable(frontend ../frontend.cc)
target_link_libraries(frontend sednn::cudnn_frontend)
