"""The protobuf messages of Unity's protocol and recordings. Only the numbers and types reach the wire."""

from sandlot.bridges.protobuf import message_classes

METHOD = "/communicator_objects.UnityToExternalProto/Exchange"
PROTOCOL_VERSION = "1.5.0"
CARRY_ON, CLOSE = 200, 400
STEP, RESET, QUIT = 0, 1, 2

# Each field is "number name type", and [] marks a repeated one. On the wire, an enum is an int32,
# and a map is a list of entries with a key and a value.
_FIELDS = {
    "Message": "1 header Header, 2 output Output, 3 input Input",
    "Header": "1 status int32, 2 message string",
    "Output": "1 step StepOutput, 2 greeting Greeting",
    "Input": "1 step StepInput, 2 welcome Welcome",
    "Greeting": "1 name string, 2 protocol_version string, 3 log_path string, 5 brains Brain[], "
    "7 package_version string, 8 capabilities Capabilities",
    "Welcome": "1 seed int32, 2 protocol_version string, 3 package_version string, "
    "4 capabilities Capabilities, 5 areas int32",
    "Capabilities": "1 base bool, 2 joined_pngs bool, 3 channel_mapping bool, 4 hybrid_actions bool, "
    "5 analytics bool, 6 variable_length bool, 7 groups bool",
    "StepOutput": "2 behaviors InfosEntry[], 3 side_channel bytes",
    "InfosEntry": "1 key string, 2 value Infos",
    "Infos": "1 infos Info[]",
    "StepInput": "1 behaviors ActionsEntry[], 4 command int32, 5 side_channel bytes",
    "ActionsEntry": "1 key string, 2 value ActionList",
    "ActionList": "1 actions Action[]",
    "Info": "7 reward float, 8 done bool, 9 interrupted bool, 10 id int32, 11 forbidden bool[], "
    "13 observations Observation[], 14 group_id int32, 15 group_reward float",
    "Action": "1 joined float[], 6 continuous float[], 7 discrete int32[]",
    "Observation": "1 shape int32[], 2 compression int32, 3 compressed bytes, 4 floats Floats, "
    "5 channel_mapping int32[], 6 dimension_properties int32[], 7 kind int32, 8 name string",
    "Floats": "1 data float[]",
    "Brain": "3 old_action_sizes int32[], 6 old_action_kind int32, 7 name string, 8 is_training bool, "
    "9 action_spec ActionSpec",
    "ActionSpec": "1 continuous int32, 2 discrete int32, 3 branches int32[]",
    "DemoHeader": "1 version int32, 2 name string, 3 steps int32, 4 episodes int32, 5 mean_reward float",
    "DemoRecord": "1 info Info, 2 action Action",
}

# Other readings of the same bytes. A part read as `bytes` stays unparsed, so it can be counted first, or
# handed to NumPy. A list of messages read as one message is merged, which gathers each field as a column.
_VIEWS = {
    "Request": "1 header Header, 2 output RawOutput",
    "RawOutput": "1 step RawStep, 2 greeting RawGreeting",
    "RawStep": "2 behaviors bytes[], 3 side_channel bytes",
    "RawGreeting": "2 protocol_version string, 5 brains bytes[], 7 package_version string",
    "RawEntry": "1 key string, 2 value bytes",
    "RawInfos": "1 infos bytes[]",
    "Rows": "1 infos Row[]",
    "Row": "7 reward float, 8 done bool, 9 interrupted bool, 10 id int32, 11 forbidden bytes, "
    "13 observations bytes[], 14 group_id int32, 15 group_reward float",
    "Columns": "1 infos InfoColumns",
    "InfoColumns": "7 reward float[], 8 done bool[], 9 interrupted bool[], 10 id int32[], "
    "11 forbidden bytes[], 13 observations ObservationColumns, 14 group_id int32[], 15 group_reward float[]",
    "ObservationColumns": "1 shape bytes[], 3 compressed bytes[], 4 floats FloatColumns, "
    "5 channel_mapping bytes[]",
    "FloatColumns": "1 data bytes[]",
    "Reply": "1 header Header, 3 input RawInput",
    "RawInput": "1 step RawStepInput",
    "RawStepInput": "1 behaviors RawEntry[], 4 command int32, 5 side_channel bytes",
}

_CLASSES = message_classes("unity", _FIELDS | _VIEWS)
Message, Info, Brain = _CLASSES["Message"], _CLASSES["Info"], _CLASSES["Brain"]
Infos, ActionList = _CLASSES["Infos"], _CLASSES["ActionList"]
DemoHeader, DemoRecord = _CLASSES["DemoHeader"], _CLASSES["DemoRecord"]
Request, Reply, RawEntry = _CLASSES["Request"], _CLASSES["Reply"], _CLASSES["RawEntry"]
RawInfos, Rows, Row, Columns = _CLASSES["RawInfos"], _CLASSES["Rows"], _CLASSES["Row"], _CLASSES["Columns"]
