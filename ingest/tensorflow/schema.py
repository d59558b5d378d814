"""The parts of TensorFlow's messages that we read, in a pool of our own so that TensorFlow's may be loaded too."""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

DATA_TYPES = [
    "INVALID",
    "FLOAT",
    "DOUBLE",
    "INT32",
    "UINT8",
    "INT16",
    "INT8",
    "STRING",
    "COMPLEX64",
    "INT64",
    "BOOL",
    "QINT8",
    "QUINT8",
    "QINT32",
    "BFLOAT16",
    "QINT16",
    "QUINT16",
    "UINT16",
    "COMPLEX128",
    "HALF",
    "RESOURCE",
    "VARIANT",
    "UINT32",
    "UINT64",
    "FLOAT8_E5M2",
    "FLOAT8_E4M3FN",
    "FLOAT8_E4M3FNUZ",
    "FLOAT8_E4M3B11FNUZ",
    "FLOAT8_E5M2FNUZ",
    "INT4",
    "UINT4",
    "INT2",
    "UINT2",
    "FLOAT4_E2M1FN",
]

# Each field is its number, name and type. `*` repeats it, and `?` tells an absent field from a zero.
_MESSAGES = {
    "Dim": "1 size int64, 2 name string",
    "Shape": "2 dim Dim*, 3 unknown_rank bool",
    "Tensor": "1 dtype DataType, 2 tensor_shape Shape, 4 tensor_content bytes, 5 float_val float*, "
    "6 double_val double*, 7 int_val int32*, 8 string_val bytes*, 9 scomplex_val float*, 10 int64_val "
    "int64*, 11 bool_val bool*, "
    "12 dcomplex_val double*, 13 half_val int32*, 16 uint32_val uint32*, 17 uint64_val uint64*",
    "Allocation": "1 requested_bytes int64, 2 allocated_bytes int64, 3 allocator_name string, 4 allocation_id int64, "
    "5 has_single_reference bool, 6 ptr uint64",
    "TensorDescription": "1 dtype DataType, 2 shape Shape, 4 allocation_description Allocation",
    "AllocationRecord": "1 alloc_micros int64, 2 alloc_bytes int64",
    "AllocatorUse": "1 allocator_name string, 2 total_bytes int64, 3 peak_bytes int64, 4 live_bytes int64, "
    "5 allocator_bytes_in_use int64, 6 allocation_records AllocationRecord*",
    "NodeOutput": "1 slot int32, 3 tensor_description TensorDescription",
    "MemoryStats": "1 temp_memory_size int64, 2 device_temp_memory_size int64, 3 persistent_memory_size int64, "
    "4 device_persistent_memory_size int64, 5 persistent_tensor_alloc_ids int64*, "
    "6 device_persistent_tensor_alloc_ids int64*",
    "NodeStats": "1 node_name string, 2 all_start_micros int64, 3 op_start_rel_micros int64, "
    "4 op_end_rel_micros int64, 5 all_end_rel_micros int64, 6 memory AllocatorUse*, 7 output NodeOutput*, 8 "
    "timeline_label string, "
    "9 scheduled_micros int64, 10 thread_id uint32, 11 referenced_tensor Allocation*, 12 memory_stats MemoryStats, "
    "13 all_start_nanos int64, 14 op_start_rel_nanos int64, 15 op_end_rel_nanos int64, 16 all_end_rel_nanos int64, "
    "17 scheduled_nanos int64",
    "ThreadName": "1 key uint32, 2 value string",
    "DeviceStats": "1 device string, 2 node_stats NodeStats*, 3 thread_names ThreadName*",
    "StepStats": "1 dev_stats DeviceStats*",
    "Node": "1 name string, 2 op string, 3 input string*, 4 device string",
    "Graph": "1 node Node*",
    "FunctionGraphs": "1 partition_graphs Graph*, 2 pre_optimization_graph Graph, 3 post_optimization_graph Graph",
    "RunMetadata": "1 step_stats StepStats, 3 partition_graphs Graph*, 4 function_graphs FunctionGraphs*",
    "TaggedRunMetadata": "1 tag string, 2 run_metadata bytes",
    "PluginData": "1 plugin_name string",
    "SummaryMetadata": "1 plugin_data PluginData",
    "SummaryValue": "1 tag string, 8 tensor Tensor, 9 metadata SummaryMetadata",
    "Summary": "1 value SummaryValue*",
    "Event": "1 wall_time double, 2 step int64, 3 file_version string, 5 summary Summary, "
    "8 tagged_run_metadata TaggedRunMetadata",
    "OpCreation": "1 op_type string, 2 op_name string, 4 graph_id string",
    "DebuggedGraph": "1 graph_id string, 2 graph_name string",
    "Execution": "1 op_type string, 3 graph_id string, 6 tensor_debug_mode int32, 7 tensor_protos Tensor*",
    "ExecutionTrace": "1 tfdbg_context_id string, 2 op_name string, 3 output_slot int32, 4 tensor_debug_mode int32, "
    "5 tensor_proto Tensor",
    "DebugEvent": "1 wall_time double, 7 graph_op_creation OpCreation, 8 debugged_graph DebuggedGraph, "
    "9 execution Execution, 10 graph_execution_trace ExecutionTrace",
    "XStat": "1 metadata_id int64, 2 double_value double?, 3 uint64_value uint64?, 4 int64_value int64?, "
    "5 str_value bytes?, 6 bytes_value bytes?, 7 ref_value uint64?",
    "XEvent": "1 metadata_id int64, 2 offset_ps int64, 3 duration_ps int64, 4 stats XStat*, 5 num_occurrences int64?",
    "XLine": "1 id int64, 2 name string, 3 timestamp_ns int64, 4 events XEvent*, 11 display_name string",
    "XMetadata": "2 name bytes, 4 display_name bytes, 5 stats XStat*",
    "XMetadataEntry": "1 key int64, 2 value XMetadata",
    "XPlane": "2 name string, 3 lines XLine*, 4 event_metadata XMetadataEntry*, 5 stat_metadata XMetadataEntry*, "
    "6 stats XStat*",
    "XSpace": "1 planes XPlane*, 2 errors string*, 4 hostnames string*",
}


def _build() -> descriptor_pool.DescriptorPool:
    file = descriptor_pb2.FileDescriptorProto(name="profdb.proto", package="profdb", syntax="proto3")
    data_type = file.enum_type.add(name="DataType")
    for number, name in enumerate(DATA_TYPES):
        data_type.value.add(name=f"DT_{name}", number=number)
        if number:
            data_type.value.add(name=f"DT_{name}_REF", number=number + 100)
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for number_text, field_name, spelled in map(str.split, fields.split(",")):
            type_name = spelled.rstrip("*?")
            field = message.field.add(name=field_name, number=int(number_text))
            field.label = field.LABEL_REPEATED if spelled.endswith("*") else field.LABEL_OPTIONAL
            if type_name[0].isupper():
                field.type_name = f".profdb.{type_name}"
                field.type = field.TYPE_ENUM if type_name == "DataType" else field.TYPE_MESSAGE
            else:
                field.type = getattr(field, f"TYPE_{type_name.upper()}")
            if spelled.endswith("?"):
                field.proto3_optional, field.oneof_index = True, len(message.oneof_decl)
                message.oneof_decl.add(name=f"_{field_name}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return pool


_POOL = _build()


def message(name: str) -> Any:
    """The class of a message."""
    return message_factory.GetMessageClass(_POOL.FindMessageTypeByName(f"profdb.{name}"))
