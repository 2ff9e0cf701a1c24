"""The tests that cannot run beside older releases of what we depend on. Delete an entry when its release leaves."""

# The package, the release from which the tests run, what is lacking before it, and parts of the tests' ids.
NEEDS = [
    ("torch", "2.9", "a .pt2 file is a pickle", [
        "test_files.py::test_dynamic_dimensions[dynamic_file", "test_fixed_file_in_training_mode",
        "test_branch_on_a_size_holds", "test_weights_are_tied_by_storage", "test_subgraphs_lists_and_literals",
        "test_custom_op_needs_no_code", "test_sample_inputs_and_guards", "test_every_form_tags*[pt2",
        "test_an_exported_program_keeps_no_grad",
    ]),
    ("torch", "2.9", "the CPU lacks the kernel", [
        "grouped-stacks", "test_products[experts", "test_products[grouped attention", "test_fused_products_of_bytes",
        "test_this_processs_work*[fully_sharded", "test_fsdps_peak_is_that_of_a_recording",
    ]),
    ("torch", "2.9", "the test's own use of PyTorch fails", [
        "[associative scan", "test_a_checkpoint_gets_the_same_made_up_routing", "test_other_threads_are_not_counted",
        "test_onnx_decoder.py*[llama", "test_onnx_decoder.py*[gpt2", "[AdaptiveMaxPool2d-True",
    ]),
    ("torch", "2.9", "scan calls its function twice more to learn its shapes", ["function_inside_counts[scan"]),
    ("torch", "2.13", "the test is about that release's ops", ["test_native_functions.py", "test_torchao"]),
    ("torch", "2.16", "it lacks the op", ["test_scaled_addmm"]),
    ("transformers", "5", "the model's code is another", [
        "pytorch/test_generation.py::test_generate[", "flop_counter_modes[mixtral", "flop_counter_modes[wav2vec2",
        "[windows in turn", "real_generation[mixtral", "real_generation[deepseek_v3", "as_they_run[mixtral",
        "test_bitsandbytes_leaves_fused_experts", "test_modules_are_left_out_by_their_names",
        "command_that_works[Wav2Vec2", "command_that_works[Moonshine", "images_tokens[Qwen2VL",
        "test_a_prompt_without_an_image", "counts_as_its_model[gpt_oss", "test_a_step_attends_to_the_latents",
        "test_the_bound_takes_the_luckiest_routing", "without_a_fused_kernel_holds_the_scores",
        "test_the_opening_example[training", "test_a_cache_counts_as_it_was", "test_ways_to_generate[experts",
    ]),
    ("transformers", "5", "Mamba's cache is filled ahead, so no block can be skipped", ["test_a_scan_over_tokens"]),
    ("transformers", "5", "it checks no configuration", [
        "no_integers_are_named[float", "cannot build.*hidden_size", "cannot build.*not a multiple",
        "test_a_configuration_opens_no_connection",
    ]),
    ("transformers", "5.27", "it lacks the architecture", [
        "without_its_underscores", "counts_as_its_model[lfm2", "test_sparse_attention_sees", "test_picked_blocks",
    ]),
    ("jax", "0.8", "pmap is a primitive of its own", ["test_pmap_on_one_device", "test_each_device_of_a_mesh"]),
    ("jax", "0.9", "the test's own use of JAX fails", ["test_a_product_with_block_scales", "test_nnx_is_counted"]),
    ("onnxruntime", "1.32", "it cannot run the op", [
        "[real transforms", "[short-time transform", "[Fourier layer", "[fourier transforms",
        "test_deformable_convolution", "test_microsoft_ops.py::test_cost_and_outputs", "test_language_model_ops.py",
        "[gemm of rank three", "[quantize_to_four_bits", "test_shapes_against_onnxruntime.py",
        "test_a_fused_op_sees_the_keys", "test_naive_loops.py",
    ]),
    ("onnx", "1.24", "it lacks the op or the syntax", [
        "test_catalog.py", "test_onnx_node_cases.py", "[causal conv", "[grouped matmul", "[swiglu",
        "with_a_cache_needs_only_its_dimensions", "test_an_oddly_named_first_axis", "[NON_MAX_SUPPRESSION_V5",
    ]),
    ("tensorflow", "2.22", "the test's own use of TensorFlow fails or gives another graph", [
        "test_a_stateless_op_that_writes", "same_count[perceptron", "same_count[masked_encoder",
    ]),
    ("keras", "3.16", "its recurrent layers run one more step in PyTorch", ["on_every_backend[torch"]),
    ("ai-edge-litert", "2.4", "its result is another", ["both ways with a second input"]),
    ("ai-edge-litert", "2.4", "it cannot run the file", ["test_two_bit_weights"]),
]  # fmt: skip
