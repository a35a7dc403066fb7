"""The engines that Specwatch can read."""

from specwatch.engines import llama_cpp, sglang, tensorrt_llm, vllm

DIALECTS = {
    dialect.name: dialect
    for dialect in (vllm.DIALECT, sglang.DIALECT, llama_cpp.DIALECT, tensorrt_llm.DIALECT)
}
