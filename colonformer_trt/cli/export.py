"""ctrt-export"""

from pathlib import Path
from typing import Annotated

from typer import Option

from colonformer_trt.cli.app import print_facts, run
from colonformer_trt.cli.build import TargetOption
from colonformer_trt.core.errors import InputError


def command(
    variant: Annotated[
        str | None, Option(help="D, XXS, XS, S, L, XL or XXL. [default: the checkpoint's, or L]")
    ] = None,
    checkpoint: Annotated[
        Path | None,
        Option(
            help="Ours or a published .pth. [default: a finished run in runs/<variant>, else "
            "packaged weights, else untrained ones]"
        ),
    ] = None,
    fp32: Annotated[bool, Option("--fp32", help="Full precision. [default]")] = False,
    fp16: Annotated[bool, Option("--fp16", help="Half precision, where it is safe.")] = False,
    int8: Annotated[bool, Option("--int8", help="INT8, and the rest FP16. Needs --calib.")] = False,
    calib: Annotated[
        Path | None, Option(help="Unlabelled images or a video, to measure value ranges on.")
    ] = None,
    calib_method: Annotated[
        str | None,
        Option(help="For INT8: smooth (D's default), percentile (the others'), minmax or entropy."),
    ] = None,
    size: Annotated[
        str | None, Option(help="The network's size, 352 or WxH. [default: the checkpoint's]")
    ] = None,
    batch: Annotated[int | None, Option(help="Frames per run. [default: 1]")] = None,
    frame: Annotated[
        str | None, Option(metavar="WxH", help="Take frames of this size, and resize in the graph.")
    ] = None,
    pixel_format: Annotated[
        str | None,
        Option(help="rgb, bgr, rgba, bgra, uyvy, yuyv, nv12, p010 or v210. [default: rgb]"),
    ] = None,
    color: Annotated[
        str | None,
        Option(
            help="bt601-limited, bt601-full, bt709-limited or bt709-full. "
            "[default: bt709-limited for HD, else bt601-limited]"
        ),
    ] = None,
    crop: Annotated[
        str | None,
        Option(metavar="X,Y,W,H", help="The endoscope's picture; none; or auto, from --calib."),
    ] = None,
    interlaced: Annotated[
        bool | None,
        Option(
            "--interlaced/--progressive",
            help="Frames hold two fields: read only the top one. [default: progressive]",
        ),
    ] = None,
    threshold: Annotated[
        float | None, Option(help="A polyp's least probability. [default: 0.5]")
    ] = None,
    profile: Annotated[
        str | None,
        Option(metavar="NAME|FILE", help="These settings in a TOML file, or such as jetson-orin."),
    ] = None,
    target: TargetOption = None,
    no_engine: Annotated[
        bool, Option("--no-engine", help="Leave the engine to ctrt-build.")
    ] = False,
    data: Annotated[
        Path | None, Option(help="Real frames on which to run the parity gate.")
    ] = None,
    out: Annotated[
        Path | None, Option(help="The bundle's folder. [default: bundles/<variant>-<precision>]")
    ] = None,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace a bundle that holds a parity gate's results.")
    ] = False,
    encoder: Annotated[str | None, Option(help="mit or pvt.")] = None,
    decoder: Annotated[str | None, Option(help="uper or mlp.")] = None,
    refinement: Annotated[str | None, Option(help="ra-ra, a-ra or none.")] = None,
) -> None:
    """Turn a checkpoint into a checked bundle: an optimised ONNX graph and a TensorRT engine."""
    chosen = [name for name, on in {"fp32": fp32, "fp16": fp16, "int8": int8}.items() if on]
    if len(chosen) > 1:
        raise InputError("Choose one of --fp32, --fp16 and --int8. INT8 keeps the rest in FP16.")
    from colonformer_trt.export.info import bundle_facts, next_steps
    from colonformer_trt.runtime.loader import require_torch

    require_torch("ctrt-export")
    from colonformer_trt.export.pipeline import export

    exported = export(
        checkpoint,
        variant=variant,
        encoder=encoder,
        decoder=decoder,
        refinement=refinement,
        profile=profile,
        calib=calib,
        calib_method=calib_method,
        data=data,
        out=out,
        overwrite=overwrite,
        precision=chosen[0] if chosen else None,
        size=size,
        batch=batch,
        frame=frame,
        pixel_format=pixel_format,
        color=color,
        crop=crop,
        interlaced=interlaced,
        threshold=threshold,
        target=target,
        engine=False if no_engine else None,
    )
    facts = bundle_facts(exported.bundle, exported.no_engine)
    print_facts([("Weights", exported.weights), *facts, *next_steps(exported.bundle)])


def main() -> None:
    run(command)
