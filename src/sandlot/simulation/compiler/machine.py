from sandlot.core.errors import CompileError


class Machine:
    def __init__(self, *a):
        raise CompileError("the compiler is being written")
