"""Numba's usual passes, with one that applies our plans and with our lowering."""

from __future__ import annotations

from typing import Any

from numba.core import compiler, errors, ir, ir_utils, typed_passes, types
from numba.core.compiler_machinery import FunctionPass, register_pass

from sandlot.simulation.compiler.lowering import PLANNED, Lower, operation_of
from sandlot.simulation.compiler.numba_types import Object, plain
from sandlot.simulation.compiler.operations import active, plan_operation


@register_pass(mutates_CFG=False, analysis_only=False)
class _ApplyPlans(FunctionPass):
    """Takes our operations out of the code before Numba can fuse them into its array loops."""

    _name = "sandlot_plans"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        for block in state.func_ir.blocks.values():
            for inst in block.find_insts(ir.Assign):
                if isinstance(inst.value, ir.Expr):
                    operation, operands = operation_of(inst.value, state.typemap)
                    kinds = [state.typemap[each.name] for each in operands]
                    with errors.new_error_context("planning at {loc}", loc=inst.loc):
                        plan = active.get().attempt(plan_operation, operation, kinds)
                    if plan:
                        inst.value = ir.Expr(PLANNED, inst.loc, plan=plan, operands=operands)
        return True


@register_pass(mutates_CFG=True, analysis_only=False)
class _Lowering(typed_passes.BaseNativeLowering):
    _name = "sandlot_lowering"
    lowering_class = Lower


@register_pass(mutates_CFG=False, analysis_only=True)
class _Validation(typed_passes.NoPythonSupportedFeatureValidation):
    """Numba allows an attribute named `view` on arrays alone, so it is told that our objects are arrays."""

    _name = "sandlot_validation"

    def run_pass(self, state: Any) -> bool:
        kinds = state.typemap.items()
        seen = {name: types.float64[:] if isinstance(plain(kind), Object) else kind for name, kind in kinds}
        ir_utils.raise_on_unsupported_feature(state.func_ir, seen)
        return False


_REPLACED = {
    typed_passes.NativeLowering: _Lowering,
    typed_passes.NoPythonSupportedFeatureValidation: _Validation,
}


class Pipeline(compiler.CompilerBase):
    def define_pipelines(self) -> list[Any]:
        manager = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        manager.add_pass_after(_ApplyPlans, typed_passes.InlineOverloads)
        manager.passes = [(_REPLACED.get(step, step), text) for step, text in manager.passes]
        manager.finalize()
        return [manager]
