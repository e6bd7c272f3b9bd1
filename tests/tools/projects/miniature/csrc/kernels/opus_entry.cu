#include "opus/rmsnorm_opus_kernel.hpp"

extern "C" const char* wide(PARAMETERS) {
    rmsnorm_opus_kernel(ARGUMENTS);
    return "rmsnorm_opus_kernel";
}
